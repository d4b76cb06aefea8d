//! Creating an account, signing in, unlocking, locking and recovery.

use askama::Template;
use axum::Form;
use axum::response::{IntoResponse, Redirect};
use contd_core::account::{
    Delete, MIN_PASSWORD, MIN_PHRASE, Name, Proof, Secret, Secrets, SetSecrets, SignIn, Status,
};
use serde::Deserialize;

use super::visit::{Answer, Frame, Problem, Visit, page};
use crate::view;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    SignIn,
    Unlock,
    Create,
    Recover,
    /// The page of an account that is unlocked.
    Change,
}

#[derive(Template)]
#[template(path = "account.html")]
struct Page {
    frame: Frame,
    step: Step,
    status: Status,
    /// As it was typed.
    name: String,
    problem: Option<String>,
}

#[derive(Template)]
#[template(path = "recovery-key.html")]
struct RecoveryKey {
    frame: Frame,
    key: Secret,
}

#[derive(Deserialize)]
pub(super) struct Fields {
    step: Step,
    #[serde(default)]
    name: String,
    #[serde(default)]
    password: Secret,
    #[serde(default)]
    phrase: Secret,
    #[serde(default)]
    recovery_key: Secret,
    #[serde(default)]
    new_password: Secret,
    #[serde(default)]
    new_password_again: Secret,
    #[serde(default)]
    new_phrase: Secret,
    #[serde(default)]
    new_phrase_again: Secret,
}

impl Fields {
    fn name(&self) -> Answer<Name> {
        self.name.parse().map_err(Problem::invalid)
    }

    fn secrets(&self) -> Secrets {
        Secrets { password: self.password.clone(), phrase: self.phrase.clone() }
    }

    /// A failure brings the same form back, with its reason and with no secret in it.
    async fn or_again(&self, visit: &Visit, outcome: Answer) -> Answer {
        let Err(Problem { status, message }) = outcome else { return outcome };
        let mut form = form(visit, Some(self.step), &self.name, Some(message)).await?;
        if form.status().is_success() {
            *form.status_mut() = status;
        }
        Ok(form)
    }
}

/// With no `step`, the next one.
async fn form(visit: &Visit, step: Option<Step>, name: &str, problem: Option<String>) -> Answer {
    if contd_core::lock(&visit.browser).recovery_key.is_some() {
        return Ok(visit.go("/recovery-key"));
    }
    let status = visit.client.account().await?;
    contd_core::lock(&visit.browser).account =
        status.account.as_ref().filter(|_| status.unlocked).map(Name::to_string);
    let step = match (step, &status.account) {
        _ if status.accounts.is_empty() => Step::Create,
        (Some(step @ (Step::Create | Step::Recover | Step::SignIn)), _) => step,
        (_, None) => Step::SignIn,
        (_, Some(_)) if status.unlocked => Step::Change,
        (_, Some(_)) => Step::Unlock,
    };
    let title = match step {
        Step::SignIn => "Sign in",
        Step::Unlock => "Unlock",
        Step::Create => "Create an account",
        Step::Recover => "Recover an account",
        Step::Change => "Account",
    };
    let only = status
        .accounts
        .first()
        .filter(|_| status.accounts.len() == 1 && name.is_empty() && step != Step::Create);
    page(Page {
        frame: Frame { is_public: step != Step::Change, ..visit.frame(title) },
        step,
        name: only.map_or(name, |only| only).to_owned(),
        status,
        problem,
    })
}

pub(super) async fn show(visit: Visit) -> Answer {
    form(&visit, None, "", None).await
}

pub(super) async fn sign_in_page(visit: Visit) -> Answer {
    form(&visit, Some(Step::SignIn), "", None).await
}

pub(super) async fn unlock_page(visit: Visit) -> Answer {
    form(&visit, Some(Step::Unlock), "", None).await
}

pub(super) async fn create_page(visit: Visit) -> Answer {
    form(&visit, Some(Step::Create), "", None).await
}

pub(super) async fn recover_page(visit: Visit) -> Answer {
    form(&visit, Some(Step::Recover), "", None).await
}

pub(super) async fn sign_in(visit: Visit, Form(fields): Form<Fields>) -> Answer {
    let sign_in = async {
        let timeouts = visit.site.operator.config()?.accounts;
        let token = visit
            .client
            .sign_in(&SignIn { name: fields.name()?, password: fields.password.clone(), timeouts })
            .await?;
        contd_core::lock(&visit.browser).token = Some(token);
        visit.client.sign_out().await?;
        Ok(visit.go("/unlock"))
    };
    fields.or_again(&visit, sign_in.await).await
}

/// Leads to the page that the browser had wanted.
async fn let_in(visit: &Visit) -> Answer {
    let account = visit.client.account().await?.account;
    let mut browser = contd_core::lock(&visit.browser);
    browser.account = account.map(|name| name.to_string());
    Ok(Redirect::to(&browser.wanted.take().unwrap_or_else(|| visit.site.landing())).into_response())
}

pub(super) async fn unlock(visit: Visit, Form(fields): Form<Fields>) -> Answer {
    let unlock = async {
        visit.client.unlock(fields.phrase.clone()).await?;
        let_in(&visit).await
    };
    fields.or_again(&visit, unlock.await).await
}

pub(super) async fn set_secrets(visit: Visit, Form(fields): Form<Fields>) -> Answer {
    let set = async {
        let secrets =
            Secrets { password: fields.new_password.clone(), phrase: fields.new_phrase.clone() };
        if secrets.password != fields.new_password_again
            || secrets.phrase != fields.new_phrase_again
        {
            return Err(Problem::invalid("a secret and its repetition differ"));
        }
        let proof = match fields.step {
            Step::Create => None,
            Step::Recover => Some(Proof::RecoveryKey(fields.recovery_key.clone())),
            _ => Some(Proof::Secrets(fields.secrets())),
        };
        let (name, timeouts) = (fields.name()?, visit.site.operator.config()?.accounts);
        let (request, own) = (SetSecrets { name, secrets, proof, timeouts }, visit.clone());
        // In a task, so that the recovery key is kept for a browser that has left or asked twice.
        let enrolling = tokio::spawn(async move {
            let enrolled = own.client.set_secrets(&request).await?;
            {
                let mut browser = contd_core::lock(&own.browser);
                browser.account = Some(request.name.to_string());
                (browser.token, browser.recovery_key) =
                    (Some(enrolled.token), Some(enrolled.recovery_key));
            }
            own.client.sign_out().await
        });
        enrolling.await??;
        Ok(visit.go("/recovery-key"))
    };
    fields.or_again(&visit, set.await).await
}

pub(super) async fn recovery_key(visit: Visit) -> Answer {
    let Some(key) = contd_core::lock(&visit.browser).recovery_key.clone() else {
        return Ok(visit.go("/account"));
    };
    page(RecoveryKey { frame: Frame { is_public: true, ..visit.frame("Your recovery key") }, key })
}

pub(super) async fn forget_recovery_key(visit: Visit) -> Answer {
    contd_core::lock(&visit.browser).recovery_key = None;
    let_in(&visit).await
}

pub(super) async fn lock(visit: Visit) -> Answer {
    visit.client.lock().await?;
    *contd_core::lock(&visit.browser) = Default::default();
    Ok(visit.go("/sign-in"))
}

/// It takes both secrets again, as the command does.
pub(super) async fn delete(visit: Visit, Form(fields): Form<Fields>) -> Answer {
    let delete = async {
        visit
            .client
            .delete_account(&Delete { name: fields.name()?, secrets: fields.secrets() })
            .await?;
        Ok(visit.go("/sign-in"))
    };
    fields.or_again(&visit, delete.await).await
}
