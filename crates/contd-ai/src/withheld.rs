//! Files that no model is shown, at any depth and in any letter case.

/// Why the file at this relative path is withheld, if it is.
pub fn why_withheld(path: &[u8]) -> Option<&'static str> {
    path.split(|&byte| byte == b'/').find_map(|name| of_name(&name.to_ascii_lowercase()))
}

fn of_name(name: &[u8]) -> Option<&'static str> {
    let is_key = ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"]
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
        || [".pem", ".key", ".p12", ".pfx"].iter().any(|end| name.ends_with(end.as_bytes()));
    match name {
        b".git" | b".contd" => Some("Git's or contd's own files"),
        b".ssh" | b".aws" | b".kube" | b".docker" | b".gnupg" | b".netrc" | b".npmrc"
        | b".pypirc" | b".git-credentials" | b"credentials" | b"credentials.json"
        | b"credentials.toml" => Some("may hold credentials"),
        b"node_modules" | b"vendor" | b".venv" | b"venv" => Some("dependencies"),
        b".env.example" => None,
        _ if name.starts_with(b".env") => Some("may hold secrets"),
        _ => is_key.then_some("may be a private key"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_at_any_depth_and_in_any_case() {
        for path in [
            ".ENV",
            "a/.env.local",
            ".envrc",
            "a/Vendor/b.go",
            "x/ID_RSA.pub",
            "tls.PEM",
            "a.key/b",
            ".env/.env.example",
        ] {
            assert!(why_withheld(path.as_bytes()).is_some(), "{path}");
        }
        for path in [
            "a/.env.example",
            "env",
            "vendors/a",
            "key",
            "credentials.rs",
            ".github/ci.yml",
            ".gitignore",
        ] {
            assert_eq!(why_withheld(path.as_bytes()), None, "{path}");
        }
    }
}
