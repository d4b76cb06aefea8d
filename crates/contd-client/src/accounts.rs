//! Calls about accounts.

use contd_core::account::{
    Delete, Enrolled, KeysRequest, Locked, Secret, SetSecrets, SignIn, SignedIn, Status, Unlock,
};
use hyper::Method;

use crate::transport::Call;
use crate::{Client, Result};

impl Client {
    /// The same client, in the session that `token` names.
    pub fn with_session(&self, token: Option<Secret>) -> Self {
        Self { token, ..self.clone() }
    }

    pub async fn account(&self) -> Result<Status> {
        self.ask(Call::new(Method::GET, "/v1/account")).await
    }

    pub async fn set_secrets(&self, request: &SetSecrets) -> Result<Enrolled> {
        self.ask(Call::new(Method::POST, "/v1/account").json(request)?).await
    }

    pub async fn delete_account(&self, request: &Delete) -> Result<()> {
        self.ask(Call::new(Method::DELETE, "/v1/account").json(request)?).await
    }

    /// Ends this session alone.
    pub async fn sign_out(&self) -> Result<()> {
        self.ask(Call::new(Method::DELETE, "/v1/session")).await
    }

    /// Returns the token of a session that has yet to be unlocked.
    pub async fn sign_in(&self, request: &SignIn) -> Result<Secret> {
        let SignedIn { token } =
            self.ask(Call::new(Method::POST, "/v1/session").json(request)?).await?;
        Ok(token)
    }

    pub async fn unlock(&self, phrase: Secret) -> Result<()> {
        self.ask(Call::new(Method::PUT, "/v1/session").json(&Unlock { phrase })?).await
    }

    /// With no session, it locks every account.
    pub async fn lock(&self) -> Result<Locked> {
        self.ask(Call::new(Method::POST, "/v1/lock")).await
    }

    /// Returns the providers that have a stored key.
    pub async fn keys(&self, request: &KeysRequest) -> Result<Vec<String>> {
        self.ask(Call::new(Method::POST, "/v1/keys").json(request)?).await
    }
}
