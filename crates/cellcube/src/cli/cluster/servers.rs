//! The MySQL servers of a local cluster: their files, their accounts, and the forming of their groups.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Error;

const LAYOUT: &str = "servers.json";
/// Below those that the system hands out, one of which a restarted server might find taken.
const PORTS: std::ops::Range<u16> = 12_000..32_000;
/// Small, since many share the machine.
const SETTINGS: &str = "[mysqld]
bind_address = 127.0.0.1
skip_name_resolve
mysqlx = OFF
innodb_buffer_pool_size = 128M
innodb_log_buffer_size = 16M
innodb_redo_log_capacity = 128M
performance_schema_digests_size = 0
performance_schema_events_statements_history_long_size = 0
performance_schema_error_size = 0
binlog_expire_logs_seconds = 86400
max_connections = 500
";
const GROUP_SETTINGS: &str = "gtid_mode = ON
enforce_gtid_consistency = ON
report_host = 127.0.0.1
plugin_load_add = group_replication.so
group_replication_start_on_boot = OFF
group_replication_ip_allowlist = 127.0.0.1
group_replication_recovery_get_public_key = ON
group_replication_recovery_reconnect_interval = 1
group_replication_member_expel_timeout = 0
group_replication_autorejoin_tries = 0
group_replication_exit_state_action = READ_ONLY
group_replication_unreachable_majority_timeout = 20
group_replication_message_cache_size = 134217728
";

#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub sets: Vec<Set>,
    pub admin_password: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Set {
    name: String,
    pub members: Vec<Member>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    port: u16,
    group_port: u16,
}

impl Layout {
    /// That of the folder, which is made if it has none.
    pub fn of(
        folder: &Path,
        mysqld: &Path,
        sets: Option<u8>,
        members: Option<u8>,
    ) -> Result<Self, Error> {
        let version = Command::new(mysqld).arg("--version").output().map(|own| own.stdout);
        if !version.is_ok_and(|text| !String::from_utf8_lossy(&text).contains("MariaDB")) {
            return Err(Error::Invalid(format!(
                "`{}` is not MySQL's server; install one, as by `micromamba create -p DIR -c conda-forge \
                 mysql-server`, and name it with --mysqld DIR/bin/mysqld",
                mysqld.display()
            )));
        }
        let Ok(text) = fs::read(folder.join(LAYOUT)) else {
            return Self::create(folder, mysqld, sets.unwrap_or(2), members.unwrap_or(3));
        };
        let fits = |own: &Self| {
            sets.is_none_or(|count| own.sets.len() == usize::from(count))
                && members.is_none_or(|count| {
                    own.sets.iter().all(|set| set.members.len() == usize::from(count))
                })
        };
        serde_json::from_slice(&text).ok().filter(fits).ok_or_else(|| {
            Error::Invalid(format!(
                "{} has a cluster of another size; leave out --sets and --members, or name a new folder",
                folder.display()
            ))
        })
    }

    fn create(folder: &Path, mysqld: &Path, sets: u8, members: u8) -> Result<Self, Error> {
        if fs::read_dir(folder)?.flatten().any(|entry| entry.file_name() != "lock") {
            return Err(Error::Invalid(format!(
                "{} has other files; name a new folder",
                folder.display()
            )));
        }
        let mut taken = Vec::new();
        let mut port = || {
            let tries = std::iter::repeat_with(|| rand::random_range(PORTS)).take(1000);
            let free = tries
                .filter_map(|port| Some((port, TcpListener::bind(("127.0.0.1", port)).ok()?)))
                .next();
            let (port, held) =
                free.ok_or_else(|| Error::Failed("no port of 127.0.0.1 is free".to_owned()))?;
            taken.push(held);
            Ok::<_, Error>(port)
        };
        let mut set = |name: char| {
            let member = |number| {
                Ok(Member { name: format!("{name}{number}"), port: port()?, group_port: port()? })
            };
            Ok(Set {
                name: name.into(),
                members: (1..=members).map(member).collect::<Result<_, Error>>()?,
            })
        };
        let sets = ('a'..).take(sets.into()).map(&mut set).collect::<Result<_, Error>>()?;
        let [password, admin_password] = [(); 2].map(|()| Uuid::new_v4().simple().to_string());
        let layout = Self { sets, admin_password };
        let first = folder.join("first");
        layout
            .initialise(&first, mysqld, &password)
            .inspect_err(|_| _ = fs::remove_dir_all(&first))?;

        let mut file = String::new();
        for set in &layout.sets {
            let group = Uuid::new_v4();
            for (member, id) in set.members.iter().zip(1..) {
                copy_folder(&first.join("data"), &folder.join(&member.name))?;
                fs::write(
                    folder.join(format!("{}.cnf", member.name)),
                    set.settings(member, id, group),
                )?;
            }
            let url = |own: &Member| {
                format!("  \"mysql://cellcube:{password}@127.0.0.1:{}/cellcube\",\n", own.port)
            };
            file += &format!(
                "[sets.{}]\nmembers = [\n{}]\n",
                set.name,
                String::from_iter(set.members.iter().map(url))
            );
        }
        fs::remove_dir_all(first)?;
        fs::write(folder.join("cluster.toml"), file)?;
        fs::write(
            folder.join(LAYOUT),
            serde_json::to_vec_pretty(&layout).expect("it is plain data"),
        )?;
        Ok(layout)
    }

    /// Makes the data of one server, of which the others are copies. cellcube's account is an ordinary one.
    fn initialise(&self, folder: &Path, mysqld: &Path, password: &str) -> Result<(), Error> {
        let admin = &self.admin_password;
        fs::create_dir(folder)?;
        let accounts = format!(
            "ALTER USER root@localhost IDENTIFIED BY '{admin}';
             CREATE USER admin@'127.0.0.1' IDENTIFIED BY '{admin}';
             GRANT ALL ON *.* TO admin@'127.0.0.1' WITH GRANT OPTION;
             CREATE DATABASE cellcube;
             CREATE USER cellcube@'127.0.0.1' IDENTIFIED BY '{password}';
             GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON `cellcube%`.* TO cellcube@'127.0.0.1';
             GRANT SELECT ON performance_schema.replication_group_members TO cellcube@'127.0.0.1';\n"
        );
        fs::write(folder.join("accounts.sql"), accounts)?;
        let mut command = server(mysqld, "--no-defaults".to_owned(), &folder.join("data"));
        let file = format!("--init-file={}", folder.join("accounts.sql").display());
        let output = command
            .args(["--initialize-insecure", "--innodb-redo-log-capacity=8M", &file])
            .output()?;
        if !output.status.success() {
            return Err(Error::Failed(format!(
                "mysqld cannot make its files:\n{}",
                String::from_utf8_lossy(&output.stderr)
            )));
        }
        // Without this file, each server makes an identity of its own.
        Ok(fs::remove_file(folder.join("data/auto.cnf"))?)
    }
}

/// `defaults` must be the first argument.
fn server(mysqld: &Path, defaults: String, data: &Path) -> Command {
    let mut command = Command::new(mysqld);
    command.arg(defaults).arg(format!("--datadir={}", data.display()));
    command.args(nix::unistd::geteuid().is_root().then_some("--user=root"));
    command
}

fn copy_folder(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let (from, to) = entry.map(|own| (own.path(), to.join(own.file_name())))?;
        if from.is_dir() { copy_folder(&from, &to) } else { fs::copy(from, to).map(drop) }
    })
}

impl Member {
    pub fn command(&self, folder: &Path, mysqld: &Path) -> Command {
        let defaults = format!("--defaults-file={}.cnf", folder.join(&self.name).display());
        server(mysqld, defaults, &folder.join(&self.name))
    }

    fn connect(&self, password: &str, patience: Duration) -> mysql::Result<Conn> {
        let at = OptsBuilder::new()
            .ip_or_hostname(Some("127.0.0.1"))
            .tcp_port(self.port)
            .prefer_socket(false);
        Conn::new(at.user(Some("admin")).pass(Some(password)).read_timeout(Some(patience)))
    }

    /// Its state in its group, and the transactions that it has.
    fn look(&self, password: &str) -> Option<(String, String)> {
        let sql = "SELECT COALESCE(MAX(MEMBER_STATE), 'OFFLINE'), @@gtid_executed
                   FROM performance_schema.replication_group_members WHERE MEMBER_ID = @@server_uuid";
        self.connect(password, Duration::from_secs(2)).ok()?.query_first(sql).ok()?
    }

    fn join(&self, password: &str, is_first: bool) -> mysql::Result<()> {
        let mut server = self.connect(password, Duration::from_secs(120))?;
        server.query_drop("STOP GROUP_REPLICATION")?;
        server.query_drop(format!("SET GLOBAL group_replication_bootstrap_group = {is_first}"))?;
        let started = server
            .query_drop(format!("START GROUP_REPLICATION USER = 'admin', PASSWORD = '{password}'"));
        server.query_drop("SET GLOBAL group_replication_bootstrap_group = OFF").and(started)
    }
}

impl Set {
    fn settings(&self, Member { port, group_port, .. }: &Member, id: u32, group: Uuid) -> String {
        let own = format!("{SETTINGS}port = {port}\nserver_id = {id}\nsocket = mysql.sock\n");
        let seeds =
            Vec::from_iter(self.members.iter().map(|own| format!("127.0.0.1:{}", own.group_port)));
        match &seeds[..] {
            [_] => own + "skip_log_bin\n",
            _ => format!(
                "{own}{GROUP_SETTINGS}group_replication_group_name = {group}\n\
                 group_replication_local_address = 127.0.0.1:{group_port}\n\
                 group_replication_group_seeds = {}\n",
                seeds.join(",")
            ),
        }
    }

    /// Takes a step towards having every member in the group, and says whether they are.
    pub fn gather(&self, password: &str) -> bool {
        let seen = Vec::from_iter(self.members.iter().map(|member| member.look(password)));
        let is_in = |state: &str, own: &Option<(String, String)>| {
            own.as_ref().is_some_and(|own| own.0 == state)
        };
        if self.members.len() == 1 || seen.iter().all(|own| is_in("ONLINE", own)) {
            return seen[0].is_some();
        }
        let is_out = |own| is_in("OFFLINE", own) || is_in("ERROR", own);
        if seen.iter().all(is_out) {
            // A group that begins from a member that is behind would lose what the others have.
            let sets = Vec::from_iter(seen.iter().flatten().map(|own| &own.1));
            let has_all = |(member, own): &(&Member, &&String)| {
                let mut server = member.connect(password, Duration::from_secs(2)).ok();
                sets.iter().all(|other| {
                    let asked = server.as_mut().map(|own_server| {
                        own_server.exec_first("SELECT GTID_SUBSET(?, ?)", (other, own))
                    });
                    matches!(asked, Some(Ok(Some(true))))
                })
            };
            self.members
                .iter()
                .zip(&sets)
                .find(has_all)
                .map(|(member, _)| member.join(password, true));
        } else if let Some(inside) = seen.iter().position(|own| is_in("ONLINE", own)) {
            // One that joins before the group has given up its former self hangs for minutes.
            let sql = "SELECT MEMBER_PORT FROM performance_schema.replication_group_members";
            let server = self.members[inside].connect(password, Duration::from_secs(2));
            let listed: mysql::Result<Vec<u16>> = server.and_then(|mut own| own.query(sql));
            let is_due = |(member, own): &(&Member, _)| {
                is_out(*own) && listed.as_ref().is_ok_and(|all| !all.contains(&member.port))
            };
            self.members
                .iter()
                .zip(&seen)
                .find(is_due)
                .map(|(member, _)| member.join(password, false));
        }
        false
    }
}
