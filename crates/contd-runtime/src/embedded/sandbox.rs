//! A container and its job directory, as a [`Sandbox`].

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use contd_core::pipeline::ArtifactRule;

use tokio::net::unix::pipe;

use super::pool::Lease;
use super::protocol::{Reply, Request};
use crate::{Command, Exit, Facts, Files, Sandbox, Signal, Streams, Visitor, blocking, lock};

pub(super) struct EmbeddedSandbox {
    pub lease: Lease,
    pub facts: Facts,
}

#[async_trait]
impl Sandbox for EmbeddedSandbox {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    async fn is_current(&mut self) -> bool {
        self.lease.container().is_alive()
    }

    async fn put(&mut self, files: Files) -> Result<()> {
        let (dir, owner) = (self.lease.dir.clone(), self.lease.container().owner);
        blocking(move || lock(&dir.mirrors).fill(files, owner))
            .await
            .context("cannot fill the job's directory")
    }

    async fn exec(&mut self, command: Command) -> Result<Streams> {
        let container = &mut self.lease.container().channel;
        container.send(&Request::Exec(command)).await?;
        let Reply::Started = container.receive().await? else {
            bail!("the sandbox answered out of turn")
        };
        let mut stream =
            || anyhow::Ok(Box::pin(pipe::Receiver::from_owned_fd(container.take_fd()?)?));
        Ok(Streams { stdout: stream()?, stderr: stream()? })
    }

    async fn signal(&mut self, signal: Signal) -> Result<()> {
        self.lease.container().channel.send(&Request::Signal(signal)).await
    }

    async fn wait(&mut self) -> Result<Exit> {
        let Reply::Exited(exit) = self.lease.container().channel.receive().await? else {
            bail!("the sandbox answered out of turn")
        };
        Ok(exit)
    }

    fn collect(&mut self, rules: &[ArtifactRule], visit: &mut Visitor<'_>) -> Result<()> {
        crate::collect::collect(
            lock(&self.lease.dir.mirrors).workspace.root(),
            false,
            rules,
            visit,
        )?;
        crate::collect::collect(&self.lease.container().output, true, rules, visit)
    }
}
