//! `repo` against real servers on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use crate::harness::{Outcome, Project, eventually, files_holding, processes, real_part};

const SHOW: &str = "cat version; env; find / -xdev -name 'id_*' -o -type s 2>/dev/null | grep -v ^/usr || true; cat .git/config";

struct Server(Child);

impl Server {
    /// `script` is given a free port as `$PORT`, and serves the repository in `~/lib`.
    fn start(project: &Project, script: &str) -> (Self, u16) {
        project.sh("mkdir ../lib; cd ../lib; echo served >version; commit");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server =
            Self::spawn(project.program("sh").args(["-ec", script]).env("PORT", port.to_string()));
        eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        (server, port)
    }

    fn spawn(command: &mut std::process::Command) -> Self {
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs sshd, and a home to write keys in"]
fn ssh_takes_the_agent_or_a_key_file_and_refuses_a_strange_host() {
    // `ssh` finds the home in /etc/passwd, where the script has put a fresh one.
    let ssh = real_part("CONTD_TEST_HOME").join(".ssh").display().to_string();
    let project = Project::new("");
    project.sh(&format!(
        "cd; rm -rf {ssh}; mkdir -m 700 {ssh}; for key in host other user; do ssh-keygen -qt ed25519 -N '' -f $key; done"
    ));
    let (_sshd, port) = Server::start(
        &project,
        "exec /usr/sbin/sshd -D -f /dev/null -p $PORT -h ~/host -o ListenAddress=127.0.0.1 -o PidFile=none \
         -o AuthorizedKeysFile=$HOME/user.pub -o StrictModes=no",
    );
    // The user's own settings are used, but not to switch the check off.
    project.write(
        format!("{ssh}/config"),
        format!("Host forge\nHostName 127.0.0.1\nPort {port}\nStrictHostKeyChecking no\n"),
    );
    project.set_job(
        SHOW,
        &format!("repo: 'forge:{}/lib', ref: main, git: true", project.temp.path().display()),
    );
    let know = |key| {
        project.sh(&format!("echo \"[127.0.0.1]:{port} $(cat ~/{key}.pub)\" >{ssh}/known_hosts"))
    };

    assert!(project.fails().contains("key is not known. Connect once with `ssh`"));
    Outcome::of(
        project.command(&["run"]).env("GIT_SSH_COMMAND", "ssh -o StrictHostKeyChecking=no"),
    )
    .exits(1)
    .says("key is not known");
    know("other");
    assert!(project.fails().contains("key has changed"));
    know("host");
    assert!(project.fails().contains("ssh-add"));

    let socket = project.temp.path().join("agent");
    let _agent = Server::spawn(project.program("ssh-agent").arg("-Da").arg(&socket));
    eventually("the agent listens", || socket.exists());
    project.sh("SSH_AUTH_SOCK=~/agent ssh-add -q ~/user");
    Outcome::of(project.command(&["run"]).env("SSH_AUTH_SOCK", &socket))
        .exits(0)
        .says("job | served");
    let with_agent = project.log("job");
    assert!(project.fails().contains("ssh-add"), "the daemon keeps no agent of an earlier caller");
    project.sh(&format!("cp ~/user {ssh}/id_ed25519"));
    for log in [with_agent, project.passes()] {
        assert!(
            log.starts_with("served\n")
                && !log.contains("SSH")
                && !log.contains("id_")
                && !log.contains("forge"),
            "{log}"
        );
    }
    assert_eq!(
        files_holding(&project.home, project.read("../user").lines().nth(4).unwrap()),
        [""; 0]
    );
}

#[test]
#[ignore = "needs Python and OpenSSL"]
fn https_takes_a_login_from_a_helper_or_the_url_and_keeps_it_nowhere() {
    const SERVER: &str = "
import base64, http.server, os, ssl, subprocess
class Git(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers['Authorization'] != 'Basic ' + base64.b64encode(b'me:git-password').decode():
            return self.wfile.write(b'HTTP/1.0 401 No\\r\\nWWW-Authenticate: Basic realm=x\\r\\nContent-Length: 0\\r\\n\\r\\n')
        path, _, query = self.path.partition('?')
        env = dict(os.environ, GIT_PROJECT_ROOT='..', GIT_HTTP_EXPORT_ALL='1', PATH_INFO=path, QUERY_STRING=query,
            REQUEST_METHOD=self.command, CONTENT_TYPE=self.headers['Content-Type'] or '')
        body = self.rfile.read(int(self.headers['Content-Length'] or 0))
        answer = subprocess.run(['git', 'http-backend'], input=body, env=env, capture_output=True).stdout
        self.wfile.write(b'HTTP/1.0 200 OK\\r\\nContent-Length: %d\\r\\n' % len(answer.split(b'\\r\\n\\r\\n', 1)[1]) + answer)
    do_POST = do_GET
server, tls = http.server.HTTPServer(('127.0.0.1', int(os.environ['PORT'])), Git), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('../cert.pem', '../key.pem')
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()";
    let project = Project::new("");
    project.make_certificate();
    project.write("../server.py", SERVER);
    project.write(".contdignore", "contd.yml");
    let (_server, port) = Server::start(&project, "exec /usr/bin/python3 ../server.py");
    let url = format!("https://127.0.0.1:{port}/lib");
    let use_repo =
        |repo: &str| project.set_job(SHOW, &format!("repo: '{repo}', ref: main, git: true"));
    use_repo(&url);
    assert!(project.fails().contains("certificate"));
    project.sh("git config --global http.sslCAInfo ~/cert.pem");
    assert!(project.fails().contains("it wants a login"));
    use_repo(&url.replace("//", "//me:wrong-password@"));
    assert_eq!(
        project.fails(),
        format!(
            "cannot fetch `main` of {url}: it refused your login. Renew the one that Git has, or use SSH"
        )
    );
    use_repo(&url.replace("//", "//me:git-password@"));
    assert!(project.passes().starts_with("served\n"));
    assert_eq!(project.status()["jobs"][0]["source"]["repo"], url);

    project.sh("git config --global credential.helper '!printf \"username=me\\npassword=git-password\\n\" #'");
    use_repo(&url);
    assert!(project.passes().starts_with("served\n"));
    assert_eq!(files_holding(&project.home, "-password"), [""; 0]);
}

#[test]
fn a_time_out_or_a_crash_ends_a_fetch_that_hangs() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let repo = format!("repo: 'git://{}/lib', ref: main", silent.local_addr().unwrap());
    let project = Project::job("true", &format!("{repo}, timeout: 1s"));
    assert!(project.fails().starts_with("timed out"));
    let daemon = project.daemon_pid();
    let git =
        || processes::below(daemon).into_iter().find(|(_, name)| name == "git").map(|(pid, _)| pid);
    eventually("Git has ended", || git().is_none());

    project.set_job("true", &repo);
    project.contd(&["run", "-d"]).exits(0);
    let _both = (silent.accept(), silent.accept());
    let fetch = git().unwrap();
    processes::signal(daemon, rustix::process::Signal::KILL);
    eventually("Git has ended", || !processes::is_alive(fetch));
}
