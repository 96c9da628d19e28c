//! Every log gives its error and cause, however it arrives.

use culprit_explain::{Explanation, explain_log, explain_words};
use std::io::Read;

const LOGS: &str = include_str!("logs.txt");

/// The heading's fields, and the log.
fn cases() -> impl Iterator<Item = (Vec<&'static str>, &'static str)> {
    let case =
        |case: &'static str| case.split_once('\n').map(|(head, log)| (head.split('|').map(str::trim).collect(), log));
    LOGS.split("#### ").skip(1).filter_map(case)
}

fn explain(log: &[u8]) -> Explanation {
    explain_log(log).unwrap()
}

/// The error's title and the first cause.
fn gist(explanation: &Explanation) -> (&str, &str) {
    let title = explanation.error.as_ref().map_or("-", |error| &error.title);
    (title, explanation.causes.first().map_or("", |cause| &cause.id))
}

fn each_line(log: &str, change: impl Fn(usize, &str) -> String) -> String {
    log.lines().enumerate().map(|(index, line)| change(index, line) + "\n").collect()
}

fn cut(log: &str, width: usize) -> String {
    let pieces = |line: &str| line.chars().collect::<Vec<_>>().chunks(width).map(String::from_iter).collect::<Vec<_>>();
    each_line(log, |_, line| pieces(line).join("\n"))
}

fn wrap_words(log: &str, width: usize) -> String {
    each_line(log, |_, line| {
        line.split(' ').fold(String::new(), |text, word| {
            let used = text.len() - text.rfind('\n').map_or(0, |at| at + 1);
            text + if used + word.len() >= width { "\n" } else { " " } + word
        })
    })
}

fn forms(log: &str) -> Vec<(&'static str, Vec<u8>)> {
    let prefixed = |prefix: &str, log: &str| each_line(log, |_, line| format!("{prefix}{line}"));
    let crlf = log.replace('\n', "\r\n");
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let texts = [
        ("CR", log.replace('\n', "\r")),
        ("colour", log.replace("rror", "\x1b[1;31mrror\x1b[0m\x1b[K").replace("CUDA", "\x1b]8;;x\x07CUDA")),
        ("timestamps", prefixed("2025-03-01T10:00:00.1234567Z ", log)),
        ("ranks", each_line(log, |_, line| format!("[default3]:{line}\n[default0]:step done"))),
        ("progress bars", prefixed(" 40%|████      | 4/10 [00:02<00:03]\r", log)),
        ("Markdown", format!("It fails:\n\n> ```text\n{}> ```\n", prefixed("> ", log))),
        ("JSON", serde_json::to_string(log).unwrap()),
        ("spelt colours", log.replace("CUDA", "^[[1;31mCUDA\\u001b[0m").replace("cuda", "12%\x08\x08\x08cuda")),
        ("HTML", log.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")),
        ("escaped Markdown", log.replace('_', "\\_").replace('[', "\\[")),
        ("a box", each_line(&wrap_words(log, 76), |_, line| format!("| {line:76} |"))),
        ("cut at 80", cut(log, 80)),
        ("cut at 120 and quoted", prefixed("> ", &cut(log, 120))),
        ("cut at 57", cut(log, 57)),
        ("wrapped at 72", wrap_words(log, 72)),
    ];
    let encoded = [
        ("UTF-16", utf16(&format!("\u{feff}{crlf}"), u16::to_le_bytes)),
        ("NULs from a crash", [&[0; 4096][..], b"\n", log.as_bytes()].concat()),
        ("GBK", [b"\xb4\xed\xce\xf3\xa3\xba\r\n", crlf.as_bytes()].concat()),
    ];
    texts.into_iter().map(|(name, text)| (name, text.into_bytes())).chain(encoded).collect()
}

#[test]
fn utf16_with_no_mark_is_refused_and_not_misread() {
    for (_, log) in cases() {
        let bytes: Vec<u8> = log.encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert!(explain_log(&bytes[..]).unwrap_err().to_string().contains("no byte-order mark"));
    }
}

#[test]
fn each_log_gives_its_error_and_cause() {
    let mut wrong = String::new();
    for (head, log) in cases() {
        let explanation = explain(log.as_bytes());
        let text = explanation.to_text(false);
        let has_words = head.iter().skip(2).all(|words| text.contains(words));
        if gist(&explanation) != (head[0], head.get(1).copied().unwrap_or_default()) || !has_words {
            wrong += &format!("{head:?}, not {:?}\n{text}\n", gist(&explanation));
        }
        assert!(explanation.error.is_none() || !explanation.help.is_empty(), "{text}");
    }
    assert!(wrong.is_empty(), "{wrong}");
}

/// The forms in which a log gives another answer than when it is clean.
fn changed_forms(log: &str) -> Vec<String> {
    let clean = explain(log.as_bytes());
    let changed = |(name, bytes): (&str, Vec<u8>)| {
        let answer = explain(&bytes);
        (gist(&answer) != gist(&clean)).then(|| format!("{name}: {:?}, not {:?}", gist(&answer), gist(&clean)))
    };
    forms(log).into_iter().filter_map(changed).collect()
}

#[test]
fn a_logs_form_does_not_change_the_answer() {
    let changed: Vec<_> = cases().flat_map(|(_, log)| changed_forms(log)).collect();
    assert!(changed.is_empty(), "{}", changed.join("\n"));
}

#[test]
fn an_error_is_found_wherever_a_page_ends() {
    let (filler, error) =
        ("step 1: all is well\n", "x has 3000000000 elements\nCUDA error: an illegal memory access was encountered\n");
    let page = (256 << 10) / filler.len();
    for lines in (page - 4..page + 1).chain(page - 276..page - 271) {
        let log = filler.repeat(lines) + error + &filler.repeat(400);
        let explanation = explain(log.as_bytes());
        assert_eq!(gist(&explanation), ("CUDA_ERROR_ILLEGAL_ADDRESS", "index-overflow"));
        let error = explanation.error.unwrap();
        assert_eq!((error.quote.unwrap().line, error.count), (lines as u64 + 2, 1));
    }
}

#[test]
fn a_log_may_be_one_long_line_or_one_message_many_times() {
    let line =
        std::io::repeat(b'x').take(600_000).chain(&b" CUDA error: misaligned address "[..]).chain(&[0xff; 9000][..]);
    let error = explain_log(line).unwrap().error.unwrap();
    assert_eq!(error.name, Some("CUDA_ERROR_MISALIGNED_ADDRESS"));
    assert!(error.quote.unwrap().text.len() < 500);

    let many = "k.cu:1: f: block: [0,0,0], thread: [1,0,0] Assertion `ok` failed.\n".repeat(9000);
    assert_eq!(explain(many.as_bytes()).error.unwrap().count, 9000);
}

#[test]
fn shuffled_scraps_of_logs_are_survived() {
    let scraps: [&[u8]; 8] = [b"\n", b"\r", b"\x1b[", b"\x08", b"\0", "错".as_bytes(), b"\xff", b"\n> \" "];
    let mut state = 1u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % below
    };
    for pieces in (1..200).chain([9000]) {
        let mut log = Vec::new();
        for _ in 0..pieces {
            log.extend(LOGS.as_bytes()[random(LOGS.len())..].iter().take(random(150)));
            log.extend(scraps[random(scraps.len())].repeat(1 + random(2) * random(40)));
        }
        assert!(!explain(&log).to_text(false).contains(|c: char| c.is_control() && c != '\n'));
    }
}

#[test]
fn quotes_are_decoded_and_cannot_command_the_terminal() {
    let log = b"\xb4\xed\xce\xf3\xa3\xba\xcf\xd4\xb4\xe6\xb2\xbb\xd7\xe3 CUDA error: out of memory \x1b]0;title\x07\x1bc\x07\x7f end";
    assert_eq!(explain(log).error.unwrap().quote.unwrap().text, "错误：显存不足 CUDA error: out of memory end");
    let explanation = explain("thread: [0,0,0] Assertion `a\u{9b}2J\u{202e}\x0cb` failed.".as_bytes());
    for text in [explanation.to_text(false), explanation.to_json()] {
        assert!(
            text.contains("a 2J b") && !text.contains(|c: char| c != '\n' && (c.is_control() || !c.is_ascii())),
            "{text}"
        );
    }
}

#[test]
fn a_question_may_be_a_code_a_name_or_a_message() {
    let title = |words: &str| explain_words(words).error.map(|error| error.title);
    for words in
        ["700", "77", "0x2bc", "error 700", "cudaErrorIllegalAddress", "illegal_address", "illegal memory access"]
    {
        assert_eq!(title(words).as_deref(), Some("CUDA_ERROR_ILLEGAL_ADDRESS"), "{words}");
    }
    let others =
        ["invalid argument", "xid 79", "Xid 120", "cublas 13", "ncclSystemError", "600"].map(|it| title(it).unwrap());
    assert_eq!(
        others,
        [
            "CUDA_ERROR_INVALID_VALUE",
            "Xid 79",
            "Xid 120",
            "CUBLAS_STATUS_EXECUTION_FAILED",
            "ncclSystemError",
            "CUDA_ERROR_NOT_READY"
        ]
    );
    assert_eq!(title("torch.cuda.OutOfMemoryError").as_deref(), Some("CUDA_ERROR_OUT_OF_MEMORY"));
    assert!(explain_words("4").notes[0].contains("CUDA_ERROR_LAUNCH_FAILED"));
    assert_eq!(["0", "cudaSuccess", "4242", "-1", "good morning"].map(title), [const { None }; 5]);
}

#[test]
fn every_code_is_explained_by_number_by_name_and_in_a_log() {
    for code in (1..1000).map(culprit_cuda_abi::Code) {
        let names = [code.driver_name(), code.runtime_name()];
        for words in names.iter().flatten().flat_map(|name| [code.0.to_string(), name.to_string()]) {
            let explanation = explain_words(&words);
            assert_eq!(explanation.error.map(|error| error.code), Some(Some(code.0)), "{words}");
            assert!(!explanation.causes.is_empty() && !explanation.help.is_empty(), "{words}");
        }
        let Some(name) = code.driver_name().filter(|_| code != culprit_cuda_abi::Code::NOT_READY) else { continue };
        let log = format!("starting\nfailed: {name}: {}\n", code.text().unwrap_or_default());
        assert_eq!(explain(log.as_bytes()).error.and_then(|error| error.name), Some(name));
    }
}

/// The folder holds logs and an `expected.tsv`, whose rows give a file, its error's driver name, whether that is
/// sticky, and a pattern for its cause.
#[test]
fn recorded_logs_give_what_is_expected() {
    let Some(folder) = culprit_prerequisites::recorded("CULPRIT_TEST_LOGS") else { return };
    for row in std::fs::read_to_string(folder.join("expected.tsv")).unwrap().lines().skip(1) {
        let [file, name, sticky, cause] = row.split('\t').collect::<Vec<_>>().try_into().unwrap();
        let log = std::fs::read_to_string(folder.join(file)).unwrap();
        let explanation = explain(log.as_bytes());
        let (error, first) = (explanation.error.as_ref().expect(file), &explanation.causes[0]);
        assert_eq!((error.name.unwrap_or("-"), error.sticky), (name, sticky == "yes"), "{file}");
        let cause = regex_automata::meta::Regex::new(&format!("(?i-u){}", cause.replace('.', "[ -~]"))).unwrap();
        assert!(cause.is_match(&first.message), "{file}: {}", first.message);
        assert_eq!(changed_forms(&log), [""; 0], "{file}");
    }
}
