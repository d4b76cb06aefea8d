//! A service, which the cluster has started as a sidecar of its job's Pod.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use contd_core::pipeline::{ArtifactRule, Ready};
use futures_util::AsyncReadExt;
use hyper::Request;
use tokio_util::task::AbortOnDropHandle;

use super::manifest::SERVICE_PREFIX;
use super::pod::Pod;
use crate::init::Identity;
use crate::{Command, Control, Exit, Facts, Files, Input, Probed, Sandbox, Spec, Streams, Visitor};

/// For its last lines to come through the node's log.
const LOG_DELAY: Duration = Duration::from_millis(300);

pub(super) struct Sidecar {
    pod: Arc<Pod>,
    place: usize,
    container: String,
    facts: Facts,
    log: Option<AbortOnDropHandle<()>>,
    is_dismissed: bool,
}

fn exit(code: i32) -> Exit {
    Exit { code, trace: String::new(), usage: Default::default(), limit: None }
}

impl Sidecar {
    pub(super) fn new(pod: Arc<Pod>, spec: &Spec<'_>, name: &str) -> Result<Self> {
        let place = spec
            .services
            .iter()
            .position(|service| &*service.name == name)
            .context("its job has no such service")?;
        let container = format!("{SERVICE_PREFIX}{place}");
        let facts = Facts {
            image_digest: pod.seen().digest_of(&container),
            ..Facts::new(BTreeMap::new(), &Identity::default())
        };
        Ok(Self { pod, place, container, facts, log: None, is_dismissed: false })
    }
}

#[async_trait]
impl Sandbox for Sidecar {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    async fn is_current(&mut self) -> bool {
        true
    }

    async fn put(&mut self, _: Files) -> Result<()> {
        Ok(())
    }

    /// It runs already. The cluster keeps its two streams as one.
    async fn exec(&mut self, _: Command) -> Result<Streams> {
        let cluster = self.pod.cluster();
        let request =
            Request::get(cluster.path(&format!(
                "pods/{}/log?follow=true&container={}",
                self.pod.name, self.container
            )));
        let mut log = Box::pin(
            cluster.promptly(cluster.client.request_stream(request.body(Vec::new())?)).await?,
        );
        let ([stdout, _], streams) = Streams::fed();
        self.log = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut buffer = vec![0; 16 << 10];
            while let Ok(size @ 1..) = log.read(&mut buffer).await
                && stdout.send(buffer[..size].to_vec().into()).await.is_ok()
            {}
        })));
        Ok(streams)
    }

    /// It ends with its Pod.
    async fn control(&mut self, _: Control) -> Result<()> {
        self.is_dismissed = true;
        Ok(())
    }

    async fn probe(&mut self, ready: &Ready) -> Result<Probed> {
        if self.pod.seen().exit_code_of(&self.container).is_some() {
            return self.wait().await.map(Probed::Exited);
        }
        let is_ready = match ready {
            Ready::Port(port) => !self.pod.ask(format!("cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep ':{port:04X} [0:]* 0A'; true")).await?.is_empty(),
            Ready::Command(words) => {
                let words: Vec<_> = words.iter().map(String::as_str).collect();
                let run = async { super::exec::open(self.pod.cluster(), &self.pod.name, &self.container, &words, Input::Empty).await?.1.finish().await };
                run.await.is_ok_and(|code| code == 0)
            }
        };
        Ok(if is_ready { Probed::Ready } else { Probed::NotYet })
    }

    async fn wait(&mut self) -> Result<Exit> {
        let code =
            if self.is_dismissed { 128 + 9 } else { self.pod.service_end(self.place).await? };
        if let Some(log) = self.log.take() {
            drop(tokio::time::timeout(LOG_DELAY, log).await);
        }
        Ok(exit(code))
    }

    fn collect(&mut self, _: &[ArtifactRule], _: &mut Visitor<'_>) -> Result<()> {
        Ok(())
    }

    async fn save_cache(&mut self) -> Result<()> {
        Ok(())
    }
}
