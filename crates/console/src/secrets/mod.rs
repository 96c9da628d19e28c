//! Masks the tokens and passwords of the command line in all that culprit writes. The program gets them unchanged.

mod find;

use culprit_report::Report;
use std::borrow::Cow;
use std::sync::LazyLock;

const MASK: &str = "***";
/// A shorter one is masked in the command only.
const SHORTEST_ELSEWHERE: usize = 4;

static OWN: LazyLock<Secrets> =
    LazyLock::new(|| Secrets::of(&Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()))));

pub fn mask(text: &str) -> Cow<'_, str> {
    OWN.mask(text)
}

pub fn mask_json(json: &str) -> Cow<'_, str> {
    OWN.mask_json(json)
}

pub fn mask_command(words: &[String]) -> Vec<String> {
    OWN.mask_command(words)
}

pub fn masked_json(report: &Report) -> String {
    mask_json(&Report { command: mask_command(&report.command), ..report.clone() }.to_json()).into_owned()
}

/// The longest first, since one may hold another.
struct Secrets(Vec<String>);

/// Whether a secret could well occur by chance, as `test` and `1234` do.
fn is_ordinary(secret: &str) -> bool {
    let is_of_one_sort = secret.chars().all(|c| c.is_alphabetic() || c == '_') || secret.chars().all(char::is_numeric);
    secret.len() < if is_of_one_sort { 12 } else { 6 }
}

impl Secrets {
    fn of(words: &[String]) -> Self {
        let line = words.join("\0");
        let found = find::secrets(&line).into_iter().map(|place| &line[place]);
        // Where a value seems to run on to the end of a word, the secret may be only its start.
        let forms = found.flat_map(|secret| [secret, secret.split(find::ends_value).next().unwrap_or_default()]);
        let mut secrets: Vec<String> = forms.filter(|it| it.len() >= SHORTEST_ELSEWHERE).map(Into::into).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    fn mask_command(&self, words: &[String]) -> Vec<String> {
        let mut line = words.join("\0");
        for place in find::secrets(&line).into_iter().rev() {
            line.replace_range(place, MASK);
        }
        line.split('\0').take(words.len()).map(|word| self.mask(word).into_owned()).collect()
    }

    /// An ordinary word is masked only where it stands as a value, so that a kernel or an array of that name keeps it.
    fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut text = Cow::Borrowed(text);
        for secret in &self.0 {
            let is_value = |&at: &usize| {
                let (before, after) = (&text[..at], &text[at + secret.len()..]);
                let is_whole = !after.starts_with(|c: char| c.is_alphanumeric() || c == '_');
                (before.ends_with(['"', '\'', '=']) && is_whole) || (before.ends_with(':') && after.starts_with('@'))
            };
            let places = text.match_indices(secret).map(|(at, _)| at);
            let places: Vec<usize> = places.filter(|at| !is_ordinary(secret) || is_value(at)).collect();
            places.into_iter().rev().for_each(|at| text.to_mut().replace_range(at..at + secret.len(), MASK));
        }
        text
    }

    /// Changes only what is inside strings, and neither keys nor the names of arrays' files.
    fn mask_json<'t>(&self, json: &'t str) -> Cow<'t, str> {
        if self.0.is_empty() {
            return json.into();
        }
        let (mut masked, mut rest) = (String::new(), json);
        while let Some(start) = rest.find('"') {
            let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<String>();
            let Some(Ok(text)) = strings.next() else { break };
            let (done, after) = rest.split_at(start + strings.byte_offset());
            let is_array =
                [culprit_report::ARRAYS_FOLDER, culprit_report::SNAPSHOTS_FOLDER].iter().any(|it| text.starts_with(it));
            let is_kept = after.starts_with(':') || (is_array && text.ends_with(".npy"));
            match self.mask(&text) {
                Cow::Owned(text) if !is_kept => masked.extend([&done[..start], &serde_json::json!(text).to_string()]),
                _ => masked += done,
            }
            rest = after;
        }
        (masked + rest).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(command: &str) -> Vec<String> {
        command.split('|').map(Into::into).collect()
    }

    fn masked(command: &str) -> String {
        Secrets::of(&words(command)).mask_command(&words(command)).join("|")
    }

    #[test]
    fn each_form_of_secret_is_masked_and_nothing_around_it() {
        let forms = [
            "p|--hf-token|§|--steps|3",
            "p|--password=§|next",
            "p|-password|§",
            "p|--apiKey|§",
            "p|--db_pass|§",
            "env|API_KEY=§|PGPASSWORD=§|AWS_SECRET_ACCESS_KEY=§|p",
            "p|+a.b.secret=§|logger.wandb.key=§",
            r#"p|--config|{"lr": 1, "client_secret": "§", "token":"§"}"#,
            r#"sh|-c|p "{\"password\": \"§\"}" --more"#,
            "sh|-c|TOKEN=§ p --auth-token § --password '§'; echo done",
            "bash|-lc|export HF_TOKEN=\"§\" && p",
            "p|https://user:§@host:80/a@b|redis://:§@host",
            "p|--url=https://host/a?token=§&x=1&sig=§&X-Amz-Signature=§#top",
            "p|-H|Authorization: Bearer §|-H|X-Api-Key: §",
            "sh|-c|curl -H 'Authorization: Basic §' -u me:§ host",
            "p|Server=db;Pwd=§;Database=x",
        ];
        for form in forms {
            for secret in ["abc", "swordfish", "Zx81-q.7_Lm", "pässwörd"] {
                assert_eq!(masked(&form.replace('§', secret)), form.replace('§', MASK));
            }
        }
        assert_eq!(masked("p|--password|a b\"c&d|--secret=e f;g"), "p|--password|***|--secret=***");
        assert_eq!(masked("p|https://me:a/b@c@host/x|https://a1b2c3@host"), "p|https://me:***@host/x|https://***@host");
    }

    #[test]
    fn a_well_known_token_needs_no_name() {
        let body = "Ab1".repeat(8);
        let tokens = ["hf_", "ghp_", "github_pat_", "sk-proj-", "xoxb-"].map(|prefix| format!("{prefix}{body}"));
        for token in tokens.into_iter().chain([format!("AKIA{}", "B2".repeat(8)), format!("eyJ{body}.{body}.{body}")]) {
            assert_eq!(masked(&format!("p|{token}|--with={token},x")), "p|***|--with=***,x");
        }
    }

    #[test]
    fn what_only_sounds_secret_is_kept() {
        let commands = [
            "p|--tokenizer|bert|--max-tokens|100|--eos-token|end|--pad_token=x|--key-dim|64|--token|50257",
            "p|--key|name|--sort-key=loss|--token-file|a.txt|--secret-name|prod|--pass|2|--render-pass|shadow",
            "p|--use-auth-token|--fast|use_auth_token=True|--no-password|data.bin|--image-token|<image>",
            "p|hf_model_with_a_long_name_v2|sk-learn-baseline-experiment|https://host:8080/a@b|ssh://git@host/a",
            "sh|-c|PWD=/work p --token $TOKEN --user 1000:1000 token::next",
            "./token|input.txt|--signature|f32|",
        ];
        commands.into_iter().for_each(|command| assert_eq!(masked(command), command));
    }

    #[test]
    fn json_keeps_its_shape_whatever_the_secret_is() {
        let secrets = Secrets::of(&words(r#"p|--password|error|--secret|123456789012|--token|a"b\c1"#));
        let json = |source: &str| {
            serde_json::json!({"severity": "error", "123456789012": 123456789012u64, "source": source}).to_string()
        };
        let masked = json(r#"f("***", ***, error); // ***"#);
        assert_eq!(secrets.mask_json(&json(r#"f("error", 123456789012, error); // a"b\c1"#)), masked);
    }
}
