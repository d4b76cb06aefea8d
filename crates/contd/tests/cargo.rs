//! A cached `cargo build`. It is apart from the end-to-end tests, as those also run as users who have no Rust.

use std::fs;
use std::process::Command;

#[test]
fn a_cached_build_is_right_after_an_edit_and_its_revert_and_else_rebuilds_nothing() {
    let (home, dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let write = |path: &str, text: &str| fs::write(dir.path().join(path), text).unwrap();
    let contd = |args: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_contd"));
        command.env("CONTD_HOME", home.path()).env("CONTD_RUNTIME", "embedded").current_dir(&dir);
        String::from_utf8(command.args(args).output().unwrap().stdout).unwrap()
    };
    write(
        "Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[[bin]]\nname = 'app'\npath = 'main.rs'",
    );
    write(
        "contd.yml",
        "jobs: {job: {image: host, network: none, cache: [target], script: cargo run}}",
    );
    let outcomes = ["one", "one", "two", "one", "one"].map(|word| {
        write("main.rs", &format!("fn main() {{ println!(\"{word}\") }}"));
        // Older than anything built, as after unpacking an archive.
        fs::File::open(dir.path().join("main.rs"))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        let log = contd(&["run"]);
        assert!(log.contains(&format!("job | {word}\n")), "{log}");
        log.contains("Compiling")
    });
    contd(&["daemon", "stop"]);
    assert_eq!(outcomes, [true, false, true, true, false]);
}
