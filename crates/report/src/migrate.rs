//! The first release kept some facts only in a finding's sentences. This gives them to a case that it saved, so that
//! nothing else has to read a sentence. The wording here is that release's, and must not follow later changes.

use crate::{Finding, Kind, Remark, Topic};

pub fn migrate(finding: &mut Finding) {
    let details = &mut finding.details;
    if finding.kind == Kind::HostCrash && details.signal.is_none() {
        details.signal = finding.message.split(' ').find(|word| word.starts_with("SIG")).map(str::to_owned);
    }
    details.in_loop |= details.label.starts_with("in this loop");
    for remark in details.notes.iter_mut().chain(finding.help.iter_mut()).filter(|remark| remark.topic.is_none()) {
        let Remark { text, topic, subject } = remark;
        (*topic, *subject) = match (text.strip_prefix("not confirmed by a replay: "), text.split_once(WRITTEN)) {
            (Some(why), _) => (Some(Topic::NotReplayed), why.into()),
            (_, Some((name, _))) => (Some(Topic::Writer), name.trim_start_matches('`').into()),
            _ => (PHRASES.into_iter().find(|(phrase, _)| text.contains(phrase)).map(|(_, it)| it), String::new()),
        };
    }
}

const WRITTEN: &str = "` may last have been written";
const PHRASES: [(&str, Topic); 4] = [
    ("so the line may be an earlier one", Topic::LineUncertain),
    ("so the line and the thread are unknown", Topic::LineUnknown),
    ("from memory that already holds some of its writes", Topic::Replayed),
    ("`culprit check` gives the field", Topic::RunCheck),
];
