//! What must hold on every runtime. `CONTD_TEST_RUNTIME` chooses one; the default is `embedded`.

mod artifacts;
mod cancel;
mod commands;
mod git;
mod inspect;
mod limits;
mod profiles;
mod scripts;
mod secrets;
mod workspace;
