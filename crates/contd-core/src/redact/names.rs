//! Which names hold secrets.

const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "credential",
    "credentials",
    "authorization",
];
const KINDS_OF_KEY: &[&str] = &["api", "private", "access", "secret", "ssh"];
const HARMLESS_LAST_WORDS: &[&str] = &["file", "path", "dir", "name", "count", "limit"];

/// `DB_PASSWORD`, `npmToken` and `PGPASSWORD` are sensitive; `MAX_TOKENS` and `TOKEN_FILE` are not.
pub fn is_sensitive(name: &str) -> bool {
    // Both readings count, for `npmToken` and for `PassWord`.
    [true, false].into_iter().any(|camel| has_sensitive_words(&words(name, camel)))
}

fn has_sensitive_words(words: &[String]) -> bool {
    let Some(last) = words.last() else { return false };
    !HARMLESS_LAST_WORDS.contains(&last.as_str())
        && (last == "pass"
            || words.iter().any(|word| SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending)))
            || words
                .windows(2)
                .any(|pair| pair[1] == "key" && KINDS_OF_KEY.contains(&pair[0].as_str())))
}

/// In lower case. Digits only separate, so that `TOKEN2` is a token.
fn words(name: &str, camel: bool) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|char: char| !char.is_ascii_alphabetic()).filter(|part| !part.is_empty())
    {
        let bytes = part.as_bytes();
        let mut start = 0;
        for at in (1..bytes.len()).filter(|&at| camel && bytes[at].is_ascii_uppercase()) {
            if bytes[at - 1].is_ascii_lowercase()
                || bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase)
            {
                words.push(part[start..at].to_ascii_lowercase());
                start = at;
            }
        }
        words.push(part[start..].to_ascii_lowercase());
    }
    words
}
