//! A `repo` and a `ref`. Both become arguments of Git, so neither may look like anything else.

use std::sync::Arc;

use super::diagnostic::{Diagnostics, Span};
use super::yaml::Node;

const SCHEMES: [&str; 5] = ["ssh", "https", "http", "git", "file"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    /// A URL, `host:path`, or a path. It may hold a login.
    pub repo: Arc<str>,
    /// A branch, a tag or a commit.
    pub reference: Arc<str>,
}

impl Remote {
    /// By Git's rule: no colon before the first slash.
    pub fn is_path(&self) -> bool {
        !self.repo.split('/').next().unwrap_or_default().contains(':')
    }

    /// What stands before the `@` of a URL, unless that is only an SSH user's name.
    pub fn login(&self) -> Option<&str> {
        let (scheme, rest) = self.repo.split_once("://")?;
        let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
        (scheme != "ssh" || login.contains(':')).then_some(login)
    }

    /// The login's password. A long login without one is a token, and a short one a user's name.
    pub fn password(&self) -> Option<&str> {
        match self.login().map(|login| login.split_once(':').unwrap_or((login, "")))? {
            (token, "" | "x-oauth-basic") => Some(token).filter(|token| token.len() >= 20),
            (_, password) => Some(password),
        }
    }

    /// `text` less this remote's login.
    pub fn without_login(&self, text: &str) -> String {
        self.login().map_or_else(|| text.to_owned(), |login| text.replace(&format!("{login}@"), ""))
    }

    pub fn shown(&self) -> String {
        self.without_login(&self.repo)
    }
}

/// The two fields as they are read, each with its place.
#[derive(Clone, Default)]
pub(super) struct Written {
    repo: Option<(Arc<str>, Span)>,
    reference: Option<(Arc<str>, Span)>,
}

impl Written {
    pub(super) fn read_repo(&mut self, node: &Node, diagnostics: &mut Diagnostics) {
        let help = "write an ssh, https, http or git URL, `user@host:path`, or a path";
        let repo =
            diagnostics.parsed(node, "repo", help, |text| is_repo(text).then(|| text.into()));
        self.repo = Some((repo.unwrap_or_default(), node.span.clone()));
    }

    pub(super) fn read_ref(&mut self, node: &Node, diagnostics: &mut Diagnostics) {
        let name = revision(node, "ref", diagnostics);
        self.reference = Some((name.unwrap_or_default(), node.span.clone()));
    }

    pub(super) fn finish(self, diagnostics: &mut Diagnostics) -> Option<Remote> {
        match (self.repo, self.reference) {
            (Some((repo, _)), Some((reference, _))) => return Some(Remote { repo, reference }),
            (Some((_, span)), None) => {
                diagnostics.error(&span, "`repo` needs a `ref`", "add a branch, a tag or a commit")
            }
            (None, Some((_, span))) => {
                diagnostics.error(&span, "`ref` needs a `repo`", "for this checkout, add `repo: .`")
            }
            (None, None) => {}
        }
        None
    }
}

pub(super) fn revision(node: &Node, key: &str, diagnostics: &mut Diagnostics) -> Option<Arc<str>> {
    let help = "write the name of a branch or a tag, or a commit's hash";
    diagnostics.parsed(node, key, help, |text| is_ref(text).then(|| text.into()))
}

fn is_repo(text: &str) -> bool {
    let (scheme, rest) = text.split_once("://").unwrap_or(("file", text));
    let authority = rest.split('/').next().unwrap_or_default();
    // `ext::sh …` names a program to run, and `-oProxyCommand=…` is an option of ssh.
    let names_helper = authority.split('[').next().is_some_and(|before| before.contains("::"));
    SCHEMES.contains(&scheme)
        && !names_helper
        && !rest.starts_with('-')
        && !authority.contains("@-")
        && !text.contains(char::is_control)
}

fn is_ref(text: &str) -> bool {
    let is_special =
        |char: char| char.is_whitespace() || char.is_control() || "~^:?*[\\".contains(char);
    !text.starts_with(['-', '+'])
        && !text.contains(is_special)
        && !text.contains("..")
        && !text.contains("@{")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_git_would_take_for_an_option_or_a_program_passes() {
        for repo in
            ["git@host:a/b.git", "ssh://[::1]:22/a", "https://u:p@host/a", "../lib", "/a::b"]
        {
            assert!(is_repo(repo), "{repo}");
        }
        for repo in
            ["--upload-pack=x", "ext::sh -c x", "fd::3", "ssh://-oX/a", "u@-oX:a", "ftp://h/a"]
        {
            assert!(!is_repo(repo), "{repo}");
        }
        for name in ["--all", "+main", "main:other", "refs/*", "^main", "a b", "HEAD@{1}"] {
            assert!(!is_ref(name), "{name}");
        }
    }

    #[test]
    fn a_login_is_never_shown() {
        for (repo, shown, password) in [
            ("https://me:p@ss@host/a@b", "https://host/a@b", Some("p@ss")),
            ("https://name@host/a", "https://host/a", None),
            (
                "https://a-token-of-some-length@host/a",
                "https://host/a",
                Some("a-token-of-some-length"),
            ),
            ("ssh://git@host/a", "ssh://git@host/a", None),
            ("git@host:a", "git@host:a", None),
        ] {
            let remote = Remote { repo: repo.into(), reference: "main".into() };
            assert_eq!((remote.shown().as_str(), remote.password()), (shown, password));
        }
    }
}
