//! A finding's notes and help. Each is a sentence for people. Code that must tell one from another goes by its topic.

use crate::finding::{is_default, open_enum, sparse};
use serde::{Deserialize, Serialize};
use std::ops::{Deref, DerefMut};

open_enum!(
    /// What a note or a line of help is about.
    Topic {
        LineUncertain = "line-uncertain",
        LineUnknown = "line-unknown",
        Replayed = "replayed",
        NotReplayed = "not-replayed",
        HostCode = "host-code",
        Writer = "writer",
        BuildOptions = "build-options",
        RunCheck = "run-check",
        CameFrom = "came-from",
        Runaway = "runaway",
PossibleNan = "possible-nan",
        PassedOn = "passed-on",
        PossibleIndex = "possible-index",
        PossibleOverflow = "possible-overflow",
    }
);

/// In JSON it is only its text. The finding lists the topics apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline, description = ""))]
#[serde(transparent)]
pub struct Remark {
    pub text: String,
    #[serde(skip)]
    pub topic: Option<Topic>,
    /// For a writer, the buffer's name. For a launch that was not replayed, the reason.
    #[serde(skip)]
    pub subject: String,
}

impl Topic {
    pub fn says(self, text: impl Into<String>) -> Remark {
        Remark { topic: Some(self), ..Remark::from(text.into()) }
    }
}

impl Remark {
    pub fn not_replayed(why: String) -> Self {
        Self { subject: why.clone(), ..Topic::NotReplayed.says(format!("not confirmed by a replay: {why}")) }
    }

    pub fn is(&self, topic: Topic) -> bool {
        self.topic == Some(topic)
    }
}

impl<T: Into<String>> From<T> for Remark {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub struct Remarks(Vec<Remark>);

impl Remarks {
    pub fn push(&mut self, remark: impl Into<Remark>) {
        self.0.push(remark.into());
    }

    pub fn push_once(&mut self, remark: impl Into<Remark>) {
        let new = Some(remark.into()).filter(|remark| !self.contains(remark));
        self.0.extend(new);
    }

    pub fn extend(&mut self, remarks: impl IntoIterator<Item = impl Into<Remark>>) {
        self.0.extend(remarks.into_iter().map(Into::into));
    }

    pub fn set(&mut self, remarks: impl IntoIterator<Item = impl Into<Remark>>) {
        self.0 = remarks.into_iter().map(Into::into).collect();
    }

    pub fn replace_first(&mut self, remarks: impl IntoIterator<Item = impl Into<Remark>>) {
        self.0.splice(..self.0.len().min(1), remarks.into_iter().map(Into::into));
    }

    pub fn forget(&mut self, topics: &[Topic]) {
        self.retain(|remark| remark.topic.as_ref().is_none_or(|topic| !topics.contains(topic)));
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|remark| remark.text.as_str())
    }
}

impl Deref for Remarks {
    type Target = Vec<Remark>;

    fn deref(&self) -> &Vec<Remark> {
        &self.0
    }
}

impl DerefMut for Remarks {
    fn deref_mut(&mut self) -> &mut Vec<Remark> {
        &mut self.0
    }
}

sparse!(
    /// The topic of the note or the line of help with this index.
    TopicEntry { note: Option<usize>, help: Option<usize>, topic: Option<Topic>, subject: String, }
);

pub(crate) fn list_topics(notes: &Remarks, help: &Remarks) -> Vec<TopicEntry> {
    let notes = notes.iter().enumerate().map(|(index, it)| (Some(index), None, it.clone()));
    let all = notes.chain(help.iter().enumerate().map(|(index, it)| (None, Some(index), it.clone())));
    let entries = all.map(|(note, help, Remark { topic, subject, .. })| TopicEntry { note, help, topic, subject });
    entries.filter(|entry| entry.topic.is_some()).collect()
}

pub(crate) fn restore_topics(entries: Vec<TopicEntry>, notes: &mut Remarks, help: &mut Remarks) {
    for entry in entries {
        if let Some(remark) = entry.note.and_then(|index| notes.get_mut(index)).or_else(|| help.get_mut(entry.help?)) {
            (remark.topic, remark.subject) = (entry.topic, entry.subject);
        }
    }
}
