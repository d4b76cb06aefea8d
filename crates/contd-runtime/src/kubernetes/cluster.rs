//! One namespace of one cluster, as the caller's kubeconfig has it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use contd_core::Digest;
use contd_core::api::Caller;
use hyper::{Method, Request, header};
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::watch::Pods;
use crate::{blocking, lock};

const PATIENCE: Duration = Duration::from_secs(60);
const CONNECTING: Duration = Duration::from_secs(10);

/// The group, resource, subresource and verb of each permission that every job needs.
const PERMISSIONS: [[&str; 4]; 5] = [
    ["batch", "jobs", "", "create"],
    ["batch", "jobs", "", "delete"],
    ["", "pods", "", "watch"],
    ["", "pods", "exec", "get"],
    ["", "pods", "exec", "create"],
];

/// By a hash of all that a connection is made from.
#[derive(Default)]
pub(super) struct Clusters(Mutex<HashMap<Digest, Arc<OnceCell<Arc<Cluster>>>>>);

pub(super) struct Cluster {
    pub client: kube::Client,
    pub namespace: String,
    address: String,
    is_permitted: OnceCell<()>,
    /// It lives while there is a Pod.
    pub pods: Mutex<Weak<Pods>>,
    /// The nodes that last fell silent. The scheduler goes on choosing one for about a minute.
    pub silent_nodes: Mutex<Vec<(String, std::time::Instant)>>,
}

impl Clusters {
    pub(super) async fn of(&self, caller: &Caller) -> Result<Arc<Cluster>> {
        let (access, settings) = (&caller.cluster, &caller.config.kubernetes);
        let stamps: Vec<_> = access
            .kubeconfig
            .iter()
            .map(|file| rustix::fs::stat(file).ok().as_ref().map(contd_fs::Stamp::of))
            .collect();
        let key = Digest::of(format!(
            "{:?}",
            (&access.kubeconfig, stamps, &access.env, &settings.context, &settings.namespace)
        ));
        let slot = lock(&self.0).entry(key).or_default().clone();
        slot.get_or_try_init(|| Cluster::connect(caller)).await.cloned()
    }

    pub(super) fn forget(&self) {
        lock(&self.0).clear();
    }
}

impl Cluster {
    async fn connect(caller: &Caller) -> Result<Arc<Self>> {
        let (access, settings) = (&caller.cluster, &caller.config.kubernetes);
        let files: Vec<_> = access.kubeconfig.iter().filter(|file| file.exists()).collect();
        ensure!(
            !files.is_empty(),
            "there is no kubeconfig; set KUBECONFIG, or write ~/.kube/config"
        );
        let mut merged = Kubeconfig::default();
        for file in files {
            // The parser's own message would quote the file, which has keys in it.
            merged = merged.merge(Kubeconfig::read_from(file).map_err(|_| {
                anyhow!(
                    "cannot read {} as a kubeconfig; `kubectl config view` tells why",
                    file.display()
                )
            })?)?;
        }
        let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
        let mut config = kube::Config::from_custom_kubeconfig(merged, &options)
            .await
            .context("cannot use the kubeconfig; set `kubernetes.context` in config.toml")?;
        // The daemon has no terminal, and none of the caller's environment.
        if let Some(plugin) = &mut config.auth_info.exec {
            let variable = |(name, value): (&String, &String)| {
                HashMap::from([
                    ("name".to_owned(), name.clone()),
                    ("value".to_owned(), value.clone()),
                ])
            };
            plugin.env = Some(
                caller
                    .env
                    .iter()
                    .chain(&access.env)
                    .map(variable)
                    .chain(plugin.env.take().unwrap_or_default())
                    .collect(),
            );
            plugin.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        (config.connect_timeout, config.read_timeout, config.write_timeout) =
            (Some(CONNECTING), None, None);
        let (namespace, address) = (
            settings.namespace.clone().unwrap_or(config.default_namespace.clone()),
            config.cluster_url.to_string(),
        );
        ensure!(
            !namespace.is_empty()
                && namespace.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')),
            "{namespace:?} cannot be a namespace; use lower-case letters, digits and `-`"
        );
        let client =
            blocking(move || kube::Client::try_from(config).map_err(std::io::Error::other))
                .await
                .context("cannot log in to the cluster")?;
        Ok(Arc::new(Self {
            client,
            namespace,
            address,
            is_permitted: OnceCell::new(),
            pods: Mutex::default(),
            silent_nodes: Mutex::default(),
        }))
    }

    /// The path of `resource` in the namespace.
    pub(super) fn path(&self, resource: &str) -> String {
        let group = if resource.starts_with("jobs") { "apis/batch" } else { "api" };
        format!("/{group}/v1/namespaces/{}/{resource}", self.namespace)
    }

    pub(super) async fn ask(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)?;
        self.promptly(self.client.request(request)).await
    }

    pub(super) async fn promptly<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let unreachable = |cause: &dyn std::fmt::Display| {
            anyhow!("cannot reach the cluster at {}: {cause}", self.address)
        };
        match tokio::time::timeout(PATIENCE, request)
            .await
            .map_err(|_| unreachable(&"it does not answer"))?
        {
            Ok(answer) => Ok(answer),
            Err(kube::Error::Api(status)) => {
                Err(Refusal { code: status.code, message: status.message }.into())
            }
            Err(error) => Err(unreachable(&anyhow::Error::new(error).root_cause())),
        }
    }

    pub(super) async fn describe(&self) -> Result<String> {
        let version = self.ask(Method::GET, "/version", None).await?;
        Ok(format!(
            "{} at {}, namespace {}",
            version["gitVersion"].as_str().unwrap_or_default(),
            self.address,
            self.namespace
        ))
    }

    pub(super) async fn check_permissions(&self) -> Result<()> {
        let lacking = async |[group, resource, subresource, verb]: [&str; 4]| {
            let attributes = json!({"namespace": self.namespace, "group": group, "resource": resource, "subresource": subresource, "verb": verb});
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
            let answer = self
                .ask(
                    Method::POST,
                    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                    Some(&review),
                )
                .await?;
            anyhow::Ok((answer["status"]["allowed"] != true).then(|| {
                format!("{verb} {resource}/{subresource}").trim_end_matches('/').to_owned()
            }))
        };
        let check = async {
            let lacking: Vec<_> = futures_util::future::try_join_all(PERMISSIONS.map(lacking))
                .await?
                .into_iter()
                .flatten()
                .collect();
            ensure!(
                lacking.is_empty(),
                "in the namespace {} you may not {}; docs/kubernetes.md has the Role to ask for",
                self.namespace,
                lacking.join(", ")
            );
            Ok(())
        };
        self.is_permitted.get_or_try_init(|| check).await.copied()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the cluster says: {message}")]
pub(super) struct Refusal {
    pub code: u16,
    message: String,
}
