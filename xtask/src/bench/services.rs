//! Debian's servers, each in a container and under load. None is installed on the machine.

use std::env;

use anyhow::Result;
use perfns_tests::{AS_NOBODY, Cgroup, Scratch};

use crate::archive::Archive;
use crate::packages;

/// The load generators, and the servers' libraries. redis-tools has the server, but no service.
const PACKAGES: &[&str] = &["iproute2", "libpq5", "libxml2", "redis-tools", "wrk"];
const POSTGRES: &str = "/debian/usr/lib/postgresql/15/bin";
const NGINX_SETTINGS: &str = "daemon off; pid /tmp/pid; error_log stderr; events {}
    http { access_log /dev/null; gzip on; gzip_types *;
        client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp;
        uwsgi_temp_path /tmp; scgi_temp_path /tmp;
        server { listen 127.0.0.1:8080; root /etc; } }";

pub struct Service {
    pub name: &'static str,
    server: String,
    /// Succeeds once the server answers.
    prepare: String,
    load: String,
}

/// Returns the setting that tells `install` where they are.
pub fn fetch() -> Result<String> {
    packages::install(PACKAGES)?;
    let root = Archive::Host.unpack("servers", &["nginx", "postgresql-15"], |_| Ok(()))?;
    Ok(format!("PERFNS_SERVERS={}", root.display()))
}

pub fn install(scratch: &Scratch) -> Result<()> {
    scratch.install_runtime();
    scratch.write("image/nginx.conf", NGINX_SETTINGS);
    scratch.sh(&format!("cp -r '{}' image/debian", env::var("PERFNS_SERVERS")?));
    Ok(())
}

pub fn redis(seconds: u64) -> Service {
    Service {
        name: "Redis",
        server: "cp /usr/bin/redis-check-rdb /tmp/redis-server; exec /tmp/redis-server --bind 127.0.0.1 --save \"\"".into(),
        prepare: "redis-cli ping".into(),
        load: format!("timeout {seconds} redis-benchmark -q -l -P 16 -n 50000 -r 9999 -t set,get,lpush,lpop,sadd,zadd || true"),
    }
}

pub fn nginx(seconds: u64) -> Service {
    Service {
        name: "nginx",
        server: "exec /debian/usr/sbin/nginx -e stderr -c /nginx.conf".into(),
        prepare: "curl -sf http://127.0.0.1:8080/group".into(),
        load: format!(
            "wrk -t1 -d{seconds} -H \"Accept-Encoding: gzip\" http://127.0.0.1:8080/group"
        ),
    }
}

pub fn postgres(seconds: u64) -> Service {
    let bench = format!("image{POSTGRES}/pgbench -h 127.0.0.1 -U nobody");
    Service {
        name: "PostgreSQL",
        server: format!(
            "cd /tmp; {AS_NOBODY} {POSTGRES}/initdb -N data
            exec {AS_NOBODY} {POSTGRES}/postgres -D data -F -h 127.0.0.1 -k /tmp"
        ),
        prepare: format!("{bench} -i postgres"),
        load: format!("{bench} -c 4 -T {seconds} postgres"),
    }
}

impl Service {
    /// Runs the server in `cgroup` and the load outside, on a loopback of their own.
    pub fn script(&self, cgroup: &Cgroup) -> String {
        let Self { server, prepare, load, .. } = self;
        let (enter, path) = (cgroup.enter(), cgroup.path());
        format!(
            "cat > server <<'END'\n{enter}
            exec ./contain -b /bin -b /dev -b /etc -b /usr -b /lib -b /lib64 image /usr/bin/sh -ec 'chmod 1777 /tmp; {server}'\nEND
            unshare --net sh -ec 'ip link set lo up; sh -e server &
                until {prepare}; do kill -0 $!; sleep 0.1; done
                {load}; echo 1 > {}/cgroup.kill' > log 2>&1 || {{ cat log >&2; false; }}",
            path.display()
        )
    }
}
