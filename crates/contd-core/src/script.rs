//! Turns a job's `script` into one shell program, and its trace back into the failed command.

use std::fmt::Write;
use std::sync::Arc;

/// A file in the sandbox where the program notes how far it came: the item's index and, under
/// bash, a second line with the status and line of the command that failed.
pub const TRACE_PATH: &str = "/dev/contd/trace";

/// A program for bash or any POSIX shell.
///
/// Each item runs in its own `eval`, so that a stray quote or a trailing `&&` cannot swallow the
/// next one. The bookkeeping has its stderr closed to stay out of `set -x`, and starts no process.
pub fn program(items: &[Arc<str>]) -> String {
    let mut program = format!(
        "set -e\n\
         command set -o pipefail 2>/dev/null || :\n\
         [ -z \"${{BASH_VERSION-}}\" ] || \
         trap '{{ echo $? $((LINENO - contd_line)) >>{TRACE_PATH}; }} 2>/dev/null' ERR\n"
    );
    for (index, item) in items.iter().enumerate() {
        let quoted = item.replace('\'', r"'\''");
        // The item starts with a line break, which leaves line 0 to `eval` itself.
        let _ = write!(
            program,
            "{{ echo {index} >|{TRACE_PATH} || :; contd_item='\n{quoted}'; }} 2>/dev/null\n\
             {{ contd_line=${{LINENO-0}}; }} 2>/dev/null; eval \"$contd_item\"\n\
             {{ contd_status=$?; [ $contd_status = 0 ] || exit $contd_status; }} 2>/dev/null\n"
        );
    }
    program
}

/// The command that ended the program with `exit_code`, as far as the trace tells. The job can
/// write the trace, so it only ever selects among `items`.
pub fn failed_command(items: &[Arc<str>], trace: &str, exit_code: i32) -> Option<String> {
    let mut lines = trace.lines();
    let item = items.get(lines.next()?.parse::<usize>().ok()?)?;
    let exact = lines.next_back().and_then(|failure| {
        let (status, line) = failure.split_once(' ')?;
        let line = line.parse::<usize>().ok()?.checked_sub(1)?;
        item.lines().nth(line).filter(|_| status.parse() == Ok(exit_code))
    });
    let mut commands =
        item.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    match (exact, commands.next()?, commands.next()) {
        (Some(line), ..) => Some(line.trim().to_owned()),
        (None, only, None) => Some(only.to_owned()),
        (None, first, Some(_)) => Some(format!("{first} …")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trace_selects_an_item_or_one_of_its_lines() {
        let items = ["make".into(), "# note\ncd x\n  make test\n".into()];
        let name = |trace, code| failed_command(&items, trace, code);
        assert_eq!(name("0\n", 2).as_deref(), Some("make"));
        assert_eq!(name("1\n", 2).as_deref(), Some("cd x …"));
        assert_eq!(name("1\n2 3\n", 2).as_deref(), Some("make test"));
        assert_eq!(name("1\n1 3\n", 7).as_deref(), Some("cd x …"), "an earlier, ignored failure");
        assert_eq!(name("9\n", 1), None);
        assert_eq!(name("", 1), None);
    }
}
