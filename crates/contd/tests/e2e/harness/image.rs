//! Builds images, and serves them from a real registry.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use contd_core::Digest;
use serde_json::{Value, json};

use super::{Project, eventually, real_part};

pub(crate) const LOGIN: &str = "tester:registry-password";

pub(crate) fn rootfs(name: &str) -> PathBuf {
    real_part("CONTD_TEST_IMAGES").join(format!("{name}.tar"))
}

/// A tar of files, each a path and its content.
pub(crate) fn layer(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        tar.append_data(&mut header, path, *content).unwrap();
    }
    tar.into_inner().unwrap()
}

/// Writes an OCI archive of busybox with `layers` on top.
pub(crate) fn write_archive(path: &Path, layers: &[Vec<u8>], config: Value) {
    let mut blobs = Vec::new();
    let mut add = |kind: &str, bytes: Vec<u8>| {
        let digest = Digest::of(&bytes);
        let descriptor = json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len()});
        blobs.push((format!("blobs/sha256/{}", digest.hex()), bytes));
        descriptor
    };
    let layers = [&[fs::read(rootfs("busybox")).unwrap()], layers].concat();
    let gzip = |layer: &Vec<u8>| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(layer).and_then(|()| encoder.finish()).unwrap()
    };
    let descriptors: Vec<_> =
        layers.iter().map(|layer| add("layer.v1.tar+gzip", gzip(layer))).collect();
    let rootfs =
        json!({"type": "layers", "diff_ids": layers.iter().map(Digest::of).collect::<Vec<_>>()});
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let config =
        json!({"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs});
    let config = add("config.v1+json", config.to_string().into());
    let manifest = add(
        "manifest.v1+json",
        json!({"schemaVersion": 2, "config": config, "layers": descriptors}).to_string().into(),
    );
    blobs.push((
        "index.json".to_owned(),
        json!({"schemaVersion": 2, "manifests": [manifest]}).to_string().into(),
    ));
    blobs.push(("oci-layout".to_owned(), br#"{"imageLayoutVersion": "1.0.0"}"#.into()));
    let files: Vec<_> = blobs.iter().map(|(path, bytes)| (path.as_str(), &bytes[..])).collect();
    fs::write(path, layer(&files)).unwrap();
}

impl Project {
    /// Stores busybox, with `layers` and `config`, as [`Self::image`], in the engine if there is one.
    pub(crate) fn load_image(&self, layers: &[Vec<u8>], config: Value) {
        write_archive(&self.temp.path().join("image.tar"), layers, config);
        let name = self.image();
        let save = format!(
            "cd; rm -rf layout saved.tar; mkdir layout; tar -xf image.tar -C layout; skopeo copy -q oci:layout docker-archive:saved.tar:{name}:latest"
        );
        self.sh(&match self.engine {
            Some(_) => format!("{save}; docker load -qi saved.tar"),
            None if self.is_on_a_cluster() => {
                format!("{save}; {} <saved.tar", super::cluster::loader())
            }
            None => format!("$CONTD image load ../image.tar --tag {name}"),
        });
    }

    /// Writes `~/cert.pem` and `~/key.pem`, for 127.0.0.1.
    pub(crate) fn make_certificate(&self) {
        self.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout ../key.pem -out ../cert.pem");
    }
}

/// Wants [`LOGIN`]. Its files are in the project's temporary directory.
pub(crate) struct Registry {
    process: Child,
    pub host: String,
}

impl Registry {
    pub(crate) fn start(project: &Project, with_tls: bool) -> Self {
        let host = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        project.sh(&format!("htpasswd -Bbn {} >../htpasswd", LOGIN.replace(':', " ")));
        let mut http = json!({"addr": host});
        if with_tls {
            project.make_certificate();
            http["tls"] = json!({"certificate": "../cert.pem", "key": "../key.pem"});
        }
        let storage =
            json!({"filesystem": {"rootdirectory": project.temp.path().join("registry")}});
        let auth = json!({"htpasswd": {"realm": "test", "path": "../htpasswd"}});
        project.write(
            "../registry.yml",
            json!({"version": "0.1", "storage": storage, "http": http, "auth": auth}).to_string(),
        );
        let log = fs::File::create(project.temp.path().join("registry.log")).unwrap();
        let process = project
            .program("docker-registry")
            .args(["serve", "../registry.yml"])
            .stdout(log)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("the registry listens", || TcpStream::connect(&host).is_ok());
        Self { process, host }
    }

    /// Returns the image's reference.
    pub(crate) fn push(&self, project: &Project, layers: &[Vec<u8>], config: Value) -> String {
        write_archive(&project.temp.path().join("image.tar"), layers, config);
        let reference = format!("{}/team/app:1", self.host);
        project.sh(&format!(
            "rm -rf ../layout; mkdir ../layout; tar -xf ../image.tar -C ../layout
             skopeo copy -q --dest-tls-verify=false --dest-creds {LOGIN} oci:../layout docker://{reference}"
        ));
        reference
    }

    /// Writes `login` to `file` as Docker and Podman do.
    pub(crate) fn log_in(&self, project: &Project, file: &str, login: &str) {
        let auth = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, login);
        project.write(
            format!("../{file}"),
            json!({"auths": {&self.host: {"auth": auth}}}).to_string(),
        );
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
