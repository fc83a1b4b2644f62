//! A running `cellcube serve`, and a client of it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use crate::workspace::Workspace;

pub const SERVE: &str = "serve --listen 127.0.0.1:0";

pub struct Server {
    pub process: Child,
    pub base: String,
    pub agent: Agent,
}

impl Server {
    pub fn start(space: &Workspace) -> Self {
        Self::of(&mut space.command(SERVE))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        let base = line[line.find("http://").expect(&line)..line.find("/v1").unwrap()].to_owned();
        let agent = Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        Self { process, base, agent }
    }

    pub fn get(&self, path: &str) -> Response<Body> {
        self.agent.get(format!("{}{path}", self.base)).call().unwrap()
    }

    /// `request` is a method and a path, in which a space stands for `%20`.
    pub fn send(&self, request: &str, content_type: &str, body: &[u8]) -> (u16, Value) {
        let (method, path) = request.split_once(' ').unwrap();
        let uri = format!("{}{}", self.base, path.replace(' ', "%20").replace('>', "%3E"));
        let request =
            Request::builder().method(method).uri(uri).header("content-type", content_type);
        let mut response = self.agent.run(request.body(body).unwrap()).unwrap();
        (
            response.status().into(),
            serde_json::from_reader(response.body_mut().as_reader()).unwrap(),
        )
    }

    pub fn call(&self, request: &str, body: &str) -> (u16, Value) {
        self.send(request, "application/x-www-form-urlencoded", body.as_bytes())
    }

    #[track_caller]
    pub fn ok(&self, request: &str, body: &str) -> Value {
        let (status, answer) = self.call(request, body);
        assert!(status < 300, "`{request}` gave {answer}");
        answer
    }

    #[track_caller]
    pub fn fails(&self, request: &str, body: &str, status: u16, part: &str) {
        let (given, problem) = self.call(request, body);
        assert!(
            given == status && problem["status"] == status,
            "`{request}` gave {given}: {problem}"
        );
        assert!(problem["detail"].as_str().unwrap().contains(part), "`{request}`: {problem}");
    }

    pub fn post(&self, sql: &str) -> (u16, Value) {
        self.call("POST /v1/sql?cache=off&rollups=off", sql)
    }

    #[track_caller]
    pub fn refuses(&self, sql: &str, part: &str) {
        let (status, problem) = self.post(sql);
        assert!((400..500).contains(&status) && problem["status"] == status, "{problem}");
        assert!(problem["detail"].as_str().unwrap().contains(part), "{problem}");
    }

    /// Puts a cell, and gives the version.
    #[track_caller]
    pub fn put(&self, number: u32, column: &str, ref_key: u64, body: Value) -> String {
        let method = if body.is_null() { "DELETE" } else { "PUT" };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer =
            self.ok(&format!("{method} /v1/cells/{}/{column}/{ref_key}", row(number)), &body);
        answer["version"].as_str().unwrap().to_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// Row keys that sort as their numbers do.
pub fn row(number: u32) -> String {
    cellcube::Uuid::from_u128(number.into()).to_string()
}

/// One member of each object in an array.
pub fn each(items: &Value, pointer: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned()).collect()
}

/// For what another thread or process will do. The limit only ends a test that has failed.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        std::thread::sleep(Duration::from_millis(20));
    }
}
