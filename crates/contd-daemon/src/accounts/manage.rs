//! Creating an account, giving it new secrets, and deleting it.

use std::sync::Arc;

use contd_core::account::{Delete, Enrolled, Name, Proof, Secret, Secrets, SetSecrets};
use contd_core::lock;
use contd_store::RootKey;

use super::attempts::Attempts;
use super::{LAST_MOMENT, clear, lock_accounts, prove};
use crate::api::Failure;
use crate::{Daemon, blocking};

fn under_way() -> Failure {
    Failure::unavailable("a run or a shell is under way; try again when it has ended")
}

pub(crate) async fn set_secrets(
    daemon: &Arc<Daemon>,
    SetSecrets { name, secrets, proof, timeouts }: SetSecrets,
) -> Result<Enrolled, Failure> {
    secrets.check().map_err(Failure::invalid)?;
    let tenants = &daemon.tenants;
    let mut turn = tenants.turn.lock().await;
    let (key, recovery_key) = match proof {
        None => create(daemon, name.clone(), secrets).await?,
        Some(proof) => {
            let key = check(daemon, &mut turn, &name, proof).await?;
            let (disk, name) = (tenants.disk.clone(), name.clone());
            blocking(move || {
                disk.set_secrets(&name, &key, &secrets).map(|recovery_key| (key, recovery_key))
            })
            .await?
        }
    };
    let token = {
        let mut sessions = lock(&tenants.sessions);
        sessions.end_all_of(&name);
        sessions.begin(name.clone(), timeouts)?
    };
    // The recovery key must get out whatever happens.
    let problem = prove(daemon, &token, &name, key).await.err().map(|failure| failure.to_string());
    Ok(Enrolled { token, recovery_key, problem })
}

async fn check(
    daemon: &Daemon,
    attempts: &mut Attempts,
    name: &Name,
    proof: Proof,
) -> Result<RootKey, Failure> {
    match proof {
        Proof::RecoveryKey(key) => {
            let vault = daemon.tenants.vault(name)?;
            attempts.judge(name, "recovery key", blocking(move || vault.recover(&key))).await
        }
        Proof::Secrets(Secrets { password, phrase }) => {
            daemon.tenants.check_password(attempts, name, password).await?;
            daemon.tenants.check_phrase(attempts, name, phrase).await
        }
    }
}

async fn create(
    daemon: &Daemon,
    name: Name,
    secrets: Secrets,
) -> Result<(RootKey, Secret), Failure> {
    let (sessions, disk) = (&daemon.tenants.sessions, daemon.tenants.disk.clone());
    daemon.tenants.check_mode()?;
    if disk.names().contains(&name) {
        return Err(Failure::invalid(format!(
            "there is an account `{name}` already; unlock it, or choose another name"
        )));
    }
    let Some((plain, ended)) = lock(sessions).plain.clone() else {
        return Ok(blocking(move || disk.create(&name, &secrets, None)).await?);
    };
    // Nothing may be written to the plain store from here on: by a run, or by the garbage collector.
    let alone = tokio::time::timeout(LAST_MOMENT / 5, daemon.in_use.write())
        .await
        .map_err(|_| under_way())?;
    lock(sessions).plain = None;
    ended.cancel();
    plain.activity.until_idle().await;
    let history = plain.store.clone();
    let created = blocking(move || {
        history.flush().wait()?;
        disk.create(&name, &secrets, Some(&history))
    })
    .await;
    let disk = daemon.tenants.disk.clone();
    if disk.plain_store()?.is_some() {
        lock(sessions).plain = Some((plain, Default::default()));
        blocking(move || disk.tidy()).await?;
        return Ok(created?);
    }
    let removed = blocking(move || {
        plain.store.close();
        disk.tidy()
    });
    if let Err(error) = removed.await {
        tracing::error!("cannot remove the plain store; the next daemon tries again: {error}");
    }
    drop(alone);
    clear(daemon, daemon.home.cache.clone()).await;
    Ok(created?)
}

/// It opens no store, so that one which is damaged or fills the disk can be deleted too.
pub(crate) async fn delete(
    daemon: &Daemon,
    Delete { name, secrets }: Delete,
) -> Result<(), Failure> {
    let (tenants, disk) = (&daemon.tenants, daemon.tenants.disk.clone());
    check(daemon, &mut *tenants.turn.lock().await, &name, Proof::Secrets(secrets)).await?;
    let open = lock(&tenants.sessions).open.get(&name).cloned();
    if let Some(tenant) = open
        && !tenant.active.lock().await.is_empty()
    {
        return Err(under_way());
    }
    lock_accounts(daemon, vec![name.clone()]).await;
    let _turn = tenants.turn.lock().await;
    if lock(&tenants.sessions).open.contains_key(&name) {
        return Err(under_way());
    }
    lock(&tenants.sessions).end_all_of(&name);
    Ok(blocking(move || disk.delete(&name)).await?)
}
