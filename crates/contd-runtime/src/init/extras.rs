//! What a job asks for beyond its image: cached directories, and further certificates.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use contd_core::Digest;

use super::Identity;
use crate::cache::{ELSEWHERE, in_workspace};

pub(crate) const BUNDLE: &str = "/dev/contd/certificates.pem";
pub(crate) const IMAGE_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
pub(crate) const BUNDLE_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
];

/// Writes the image's authorities and `certificates` to one file, and points the usual tools at it.
pub(super) fn trust(certificates: &str, env: &mut BTreeMap<String, String>) -> io::Result<()> {
    if certificates.is_empty() {
        return Ok(());
    }
    let own = IMAGE_BUNDLES
        .into_iter()
        .map(super::identity::read_image_file)
        .find(|bundle| !bundle.is_empty());
    fs::write(BUNDLE, format!("{}\n{certificates}", own.unwrap_or_default()))?;
    for name in BUNDLE_VARIABLES {
        env.entry(name.to_owned()).or_insert_with(|| BUNDLE.to_owned());
    }
    Ok(())
}

/// Makes each directory outside the workspace a link to where it is kept. An engine's container
/// could not mount it there, as `~` is known only once it runs.
pub(super) fn link_caches(dirs: &[String], identity: &Identity) -> Result<()> {
    for dir in dirs.iter().filter(|dir| in_workspace(dir).is_none()) {
        let path = dir
            .strip_prefix("~/")
            .map_or_else(|| dir.into(), |rest| Path::new(&identity.home).join(rest));
        let kept = Path::new(ELSEWHERE).join(Digest::of(dir).short());
        let link = || {
            if !kept.exists() {
                // It starts as what the image has there.
                if path.is_dir() {
                    copy(&path.canonicalize()?, &kept)
                } else {
                    fs::create_dir(&kept)
                }?;
                lchown(&kept, Some(identity.uid), Some(identity.gid))?;
            }
            contd_fs::remove_all(&path)?;
            path.parent().map(|parent| create_dirs(parent, identity)).transpose()?;
            symlink(&kept, &path)
        };
        link().with_context(|| {
            format!("cannot put the cache at {dir}; name a directory that the job may write")
        })?;
    }
    Ok(())
}

/// Those that are missing will belong to the job.
pub(super) fn create_dirs(path: &Path, identity: &Identity) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|dir| !dir.exists()).collect();
    missing.iter().rev().try_for_each(|dir| {
        fs::create_dir(dir).and_then(|()| lchown(dir, Some(identity.uid), Some(identity.gid)))
    })
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_symlink() {
        symlink(from.read_link()?, to)?;
    } else if metadata.is_dir() {
        fs::create_dir(to)?;
        fs::read_dir(from)?.try_for_each(|entry| {
            entry.and_then(|entry| copy(&entry.path(), &to.join(entry.file_name())))
        })?;
        fs::set_permissions(to, metadata.permissions())?;
    } else if metadata.is_file() {
        fs::copy(from, to)?;
        fs::File::open(to)?.set_modified(metadata.modified()?)?;
    } else {
        return Ok(());
    }
    // An owner that this namespace lacks stays root.
    let _ = lchown(to, Some(metadata.uid()), Some(metadata.gid()));
    Ok(())
}
