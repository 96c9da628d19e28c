//! Topics survive `report.json`, and a case of the first release gets them.

use culprit_report::{Finding, Kind, Remark, Report, Topic};
use serde_json::{Value, json};

#[test]
fn notes_and_help_stay_plain_text_and_keep_their_topics() {
    let finding = Finding::new(Kind::Hang, "m").note("plain").note(Remark::not_replayed("no PTX".into()));
    let report = Report { findings: vec![finding.help(Topic::RunCheck.says("check"))], ..Report::default() };
    let json: Value = serde_json::from_str(&report.to_json()).unwrap();
    let saved = &json["findings"][0];
    assert_eq!(saved["notes"], json!(["plain", "not confirmed by a replay: no PTX"]));
    assert_eq!(saved["help"], json!(["check"]));
    let topics = json!([{"note": 1, "topic": "not-replayed", "subject": "no PTX"}, {"help": 0, "topic": "run-check"}]);
    assert_eq!(saved["topics"], topics);
    assert_eq!(Report::from_json(report.to_json().as_bytes()).unwrap(), report);
}

#[test]
fn a_topic_that_points_at_nothing_is_passed_over() {
    let finding = json!({"kind": "hang", "severity": "error", "evidence": "observed", "message": "m", "notes": ["n"],
        "topics": [{"note": 7, "topic": "writer"}, {"topic": "writer"}, {"note": 0, "topic": "from-the-future"}]});
    let finding: Finding = serde_json::from_value(finding).unwrap();
    assert_eq!(finding.details.notes[0].topic, Some(Topic::Other("from-the-future".into())));
}

#[test]
fn the_first_release_s_sentences_become_facts() {
    let old = json!({"format": 1, "findings": [
        {"kind": "host-crash", "severity": "error", "evidence": "observed",
         "message": "the program died of SIGABRT on the host in `main`"},
        {"kind": "illegal-access", "severity": "error", "evidence": "observed", "message": "m",
         "label": "in this loop, by block (0,0,0)",
         "help": ["if an index is bad, `culprit check` gives the field, the index and the line"],
         "notes": [
            "`x` may last have been written by `cudaMemcpy`",
            "the GPU stopped a little after the fault, so the line may be an earlier one",
            "the driver wrote no GPU core dump, so the line and the thread are unknown",
            "not confirmed by a replay: it took more than 20 s",
            "the launch was replayed on the simulator from memory that already holds some of its writes",
            "anything else"]}]});
    let report = Report::from_json(old.to_string().as_bytes()).unwrap();
    let [crash, fault] = &report.findings[..] else { panic!("{report:?}") };
    assert_eq!(crash.details.signal.as_deref(), Some("SIGABRT"));
    assert!(fault.details.in_loop && fault.help[0].is(Topic::RunCheck));
    let facts = fault.details.notes.iter().map(|note| (note.topic.as_ref().map_or("", Topic::as_str), &*note.subject));
    let expected = [
        ("writer", "x"),
        ("line-uncertain", ""),
        ("line-unknown", ""),
        ("not-replayed", "it took more than 20 s"),
        ("replayed", ""),
        ("", ""),
    ];
    assert_eq!(facts.collect::<Vec<_>>(), expected);
}
