//! Who the web UI lets in. Its pages are tested in a browser, by `scripts/test-browser.sh`.

use crate::harness::Project;
use crate::harness::ui::{Ui, header};

#[test]
fn only_its_own_host_origin_and_cookie_are_let_in_and_a_code_works_once() {
    let project = Project::job("true", "");
    let ui = Ui::start(&mut project.command(&[]));
    let (host, origin) = (format!("host: {}", ui.host), format!("origin: http://{}", ui.host));
    let enter = |host: &str| ui.ask("GET", &format!("{}?{}", ui.base, ui.code), &[host]);
    assert_eq!(enter("host: rebound.example").0, 403);
    let (status, entered) = enter(&host);
    let (cookie, attributes) = header(&entered, "set-cookie").split_once("; ").unwrap();
    assert_eq!(
        (status, attributes),
        (303, &*format!("Path={}; HttpOnly; SameSite=Strict", ui.base))
    );
    assert_eq!(enter(&host).0, 403);

    let (cookie, page) = (format!("cookie: other=1; {cookie}"), header(&entered, "location"));
    let other_port = format!("origin: http://{}1", ui.host);
    for (method, headers, status) in [
        ("GET", &[&*host][..], 401),
        ("GET", &[&host, "cookie: contd=guess"], 401),
        ("GET", &[&cookie], 403),
        ("GET", &[&host.replace("127.0.0.1", "localhost"), &cookie], 403),
        ("GET", &[&host, &cookie, "origin: http://site.example"], 403),
        ("POST", &[&host, &cookie], 403),
        ("POST", &[&host, &cookie, "origin: null"], 403),
        ("POST", &[&host, &cookie, &other_port], 403),
        ("POST", &[&host, &origin], 401),
        ("OPTIONS", &[&host, &cookie, "origin: http://site.example"], 403),
        ("GET", &[&host, &cookie], 200),
    ] {
        let (found, answer) = ui.ask(method, page, headers);
        assert_eq!(found, status, "{method} {headers:?}");
        assert!(
            header(&answer, "content-security-policy").contains("frame-ancestors 'none'")
                && !answer.contains("access-control")
        );
    }
    assert_eq!(ui.ask("GET", "/", &[&host, &cookie]).0, 403);
    project.contd(&["status"]).exits(2);
    assert_eq!(ui.ask("POST", page, &[&host, &cookie, &origin]).0, 303);
    project.contd(&["wait"]).exits(0);

    let tcp_sockets = |pid: i32| {
        let tables = ["tcp", "tcp6"]
            .map(|table| {
                std::fs::read_to_string(format!("/proc/{pid}/net/{table}")).unwrap_or_default()
            })
            .concat();
        let is_tcp = |link: &str| {
            tables
                .lines()
                .any(|row| link == format!("socket:[{}]", row.split_whitespace().nth(9).unwrap()))
        };
        let open = contd_fs::children(format!("/proc/{pid}/fd").as_ref())
            .filter_map(|fd| fd.read_link().ok());
        open.filter(|link| is_tcp(&link.to_string_lossy())).count()
    };
    assert!(tcp_sockets(ui.process.id() as i32) > 0 && tcp_sockets(project.daemon_pid()) == 0);
}
