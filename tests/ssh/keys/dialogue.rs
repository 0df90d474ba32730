//! Passwords where a host offers only PAM's dialogue. sshd needs root for that, so the host is russh.

use super::*;
use russh::server::{Auth, Config, Handler, Response, run_stream};
use russh::{MethodKind, MethodSet};
use std::sync::{Arc, mpsc};

/// Asks one question in each round, and reports each answer.
struct Pam {
    questions: std::slice::Iter<'static, &'static str>,
    answers: mpsc::Sender<Vec<u8>>,
}

impl Handler for Pam {
    type Error = russh::Error;

    async fn auth_keyboard_interactive<'a>(
        &'a mut self,
        _: &str,
        _: &str,
        response: Option<Response<'a>>,
    ) -> Result<Auth, russh::Error> {
        response.into_iter().flatten().for_each(|it| self.answers.send(it.to_vec()).unwrap());
        Ok(self.questions.next().map_or(Auth::Accept, |question| Auth::Partial {
            name: "".into(),
            instructions: "".into(),
            prompts: vec![((*question).into(), false)].into(),
        }))
    }
}

/// The answer to a call, and all that the host was told.
fn log_in(questions: &'static [&'static str]) -> (Value, Vec<Vec<u8>>) {
    let (keys, broker) = (Sshd::start(""), Broker::start());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("port = {}", listener.local_addr().unwrap().port());
    let rules = keys.credential("web", HELLO).replace(&format!("port = {}", keys.port), &port);
    broker.add(&rules.replace("\"key\"", "\"password\""), kit::CANARY);
    let mut config = Config::default();
    config.keys.push(russh::keys::load_secret_key(host_key_file(&keys), None).unwrap());
    config.methods = MethodSet::from(&[MethodKind::KeyboardInteractive][..]);
    let (answers, told) = mpsc::channel();
    std::thread::spawn(move || {
        let socket = listener.accept().unwrap().0;
        socket.set_nonblocking(true).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let socket = tokio::net::TcpStream::from_std(socket).unwrap();
            let pam = Pam { questions: questions.iter(), answers };
            run_stream(Arc::new(config), socket, pam).await.unwrap().await.ok();
        });
    });
    (hello(&broker, "web"), told.try_iter().collect())
}

#[test]
fn a_password_answers_one_hidden_question_and_a_second_question_is_named() {
    let (answer, told) = log_in(&["Password: "]);
    assert!(
        answer["error"]["code"] != "auth_failed" && told == [kit::CANARY.as_bytes()],
        "{answer}"
    );
    let (answer, told) = log_in(&["Password: ", "Verification code: "]);
    assert!(error(&answer, "failed", "auth_failed").contains("one-time code"), "{answer}");
    assert_eq!(told, [kit::CANARY.as_bytes()]);
}
