//! Slows down guessing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use contd_core::account::Name;

use crate::api::Failure;

const FREE_TRIES: u32 = 5;
/// It doubles with each further failure.
const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// By account and kind of secret: the failures in a row, and when the last was.
#[derive(Default)]
pub(super) struct Attempts(HashMap<(Name, &'static str), (u32, Instant)>);

impl Attempts {
    /// `attempt` gives `None` if the secret is wrong, and is not awaited while a wait is owed.
    pub(super) async fn judge<T>(
        &mut self,
        name: &Name,
        what: &'static str,
        attempt: impl Future<Output = contd_store::Result<Option<T>>>,
    ) -> Result<T, Failure> {
        let key = (name.clone(), what);
        let (failures, last) = self.0.get(&key).copied().unwrap_or((0, Instant::now()));
        if let Some(left) =
            wait_after(failures).checked_sub(last.elapsed()).filter(|left| !left.is_zero())
        {
            return Err(Failure::locked(format!(
                "too many wrong tries at the {what}; try again in {} s",
                left.as_secs() + 1
            )));
        }
        let found = attempt.await?;
        self.0.insert(key, (if found.is_some() { 0 } else { failures + 1 }, Instant::now()));
        found.ok_or_else(|| Failure::locked(format!("that is not the {what} of `{name}`")))
    }
}

fn wait_after(failures: u32) -> Duration {
    failures
        .checked_sub(FREE_TRIES)
        .map_or(Duration::ZERO, |extra| (FIRST_WAIT * (1 << extra.min(16))).min(LONGEST_WAIT))
}
