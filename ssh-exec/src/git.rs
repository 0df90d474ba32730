//! git over SSH, answered as smart HTTP would answer. Each step is one run of git-upload-pack or
//! git-receive-pack, which starts by listing its refs.

use crate::Host;
use crate::limit::Limit;
use crate::pool::{Purpose, lost};
use crate::process::{End, Process};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use protocol::executor::{Sink, Stop};
use protocol::outcome::{Ending, Exit, Head, KEPT_LIMIT, Stream, Tail};
use protocol::pktline::{self, FLUSH, Packet};
use protocol::refusal::{Code, Refusal};
use protocol::request::{GitAction, GitRequest};
use protocol::text::Inert;

/// How much is kept of what the server says on refusing.
const WORDS: usize = 4 * protocol::KIB;

enum Greeting {
    /// The refs or capabilities, through their flush, and what came after.
    Advertised(Bytes, Bytes),
    /// The server's words.
    Refused(String),
}

impl Host {
    pub(crate) async fn git(
        &self,
        request: &GitRequest,
        limit: Limit,
        sink: &mut Sink,
    ) -> Result<Ending, Refusal> {
        let (service, mut process) = self.start_git(request, limit).await?;
        let (advertisement, rest) = match self.greeting(&mut process).await? {
            Greeting::Advertised(advertisement, rest) => (advertisement, rest),
            Greeting::Refused(words) => return Ok(self.say(403, words, sink).await),
        };
        let (kind, start) = match &request.action {
            GitAction::AdvertiseFetch | GitAction::AdvertisePush => {
                let mut start = Vec::new();
                pktline::write(format!("# service={service}\n").as_bytes(), &mut start);
                ("advertisement", [&start, FLUSH, &advertisement].concat().into())
            }
            GitAction::Fetch(_) => ("result", rest),
            push @ GitAction::Push { .. } => {
                // Logging in and the greeting took time.
                sink.stop().authority()?;
                let commands = Bytes::from(pktline::write_commands(push));
                let pack = stream::unfold(sink.input(), async |mut input| {
                    Some((input.as_mut()?.next().await?, input))
                });
                process.feed(stream::iter([commands]).chain(pack));
                ("result", rest)
            }
        };
        drop(advertisement);
        sink.head(head(200, &format!("application/x-{service}-{kind}")));
        let ending = self.relay(start, &mut process, sink).await;
        Ok(match (ending, &request.action, process.exit.take()) {
            // Whatever it had reported by then, a server that died may have moved some refs.
            (Ending::Answered(tail), GitAction::Push { .. }, Some(Exit::Signal(_))) => {
                let cause = "git was killed on the server during the push. Fetch to see its refs.";
                Ending::Unanswered(Code::BadResponse.because(cause), tail)
            }
            (ending, ..) => ending,
        })
    }

    /// Where the refs of a push stand now.
    pub(crate) async fn pushed_refs(
        &self,
        push: &GitRequest,
        limit: Limit,
        sink: &mut Sink,
    ) -> Option<Result<Ending, Refusal>> {
        let GitAction::Push { updates, .. } = &push.action else { return None };
        let repository = push.repository.clone();
        let request = GitRequest { repository, version_2: false, action: GitAction::AdvertisePush };
        let listed = async {
            let (_, mut process) = self.start_git(&request, limit).await?;
            let advertisement = match self.greeting(&mut process).await? {
                Greeting::Advertised(advertisement, _) => advertisement,
                Greeting::Refused(words) => return Ok(self.say(403, words, sink).await),
            };
            while process.next().await.is_ok() {}
            Ok(self
                .say(200, pktline::pushed_refs(&advertisement, updates).ok_or_else(lost)?, sink)
                .await)
        };
        Some(listed.await)
    }

    /// All but a push send their input at once, which saves a round trip.
    async fn start_git(
        &self,
        request: &GitRequest,
        limit: Limit,
    ) -> Result<(&'static str, Process), Refusal> {
        let (service, input) = match &request.action {
            GitAction::AdvertiseFetch => ("git-upload-pack", Some(FLUSH.into())),
            GitAction::Fetch(wants) => ("git-upload-pack", Some(wants.clone())),
            GitAction::AdvertisePush => ("git-receive-pack", Some(FLUSH.into())),
            GitAction::Push { .. } => ("git-receive-pack", None),
        };
        // Hosts insist on the quotes. The rules allow no character that could end them.
        let line = format!("{service} '{}'", request.repository);
        let version = request.version_2.then_some(("GIT_PROTOCOL", "version=2"));
        let mut process = Process::start(&self.pool, Purpose::Read, version, &line, limit).await?;
        process.streaming = true;
        if let Some(input) = input {
            process.feed(stream::iter([input]));
        }
        Ok((service, process))
    }

    /// A push has sent nothing yet, so no failure here has an effect.
    async fn greeting(&self, process: &mut Process) -> Result<Greeting, Refusal> {
        let (mut said, mut parsed, mut words) = (Vec::new(), 0, Vec::new());
        loop {
            match process.next().await {
                Ok((Stream::Stdout, bytes)) => said.extend_from_slice(&bytes),
                Ok((Stream::Stderr, bytes)) if words.len() < WORDS => words.extend(bytes),
                Ok(_) => {}
                Err(End::Refused(refusal) | End::Cut(refusal)) => return Err(refusal),
                Err(End::Exited | End::Detached) => return Ok(self.refusal(&words)),
            }
            while let Some((packet, rest)) = pktline::read(&said[parsed..]).map_err(|_| {
                Code::BadResponse.because(
                    "The server's answer is not git's. The owner can check that its login scripts \
                     print nothing.",
                )
            })? {
                parsed = said.len() - rest.len();
                match packet {
                    Packet::Data([b'E', b'R', b'R', b' ', words @ ..]) => {
                        return Ok(self.refusal(words));
                    }
                    Packet::Flush => {
                        let mut rest = Bytes::from(said);
                        return Ok(Greeting::Advertised(rest.split_to(parsed), rest));
                    }
                    _ => {}
                }
            }
            if said.len() > KEPT_LIMIT {
                let message = "The repository's list of refs is past 64 MiB. Prune its refs.";
                return Err(Code::TooLarge.because(message));
            }
        }
    }

    /// git prints these words, so they are made inert: after scrubbing, which escapes would hinder.
    fn refusal(&self, words: &[u8]) -> Greeting {
        let words = match &self.secrets {
            // They may have been cut short, so what could start a secret stays behind.
            Some(secrets) => secrets.scrubber().push(Bytes::copy_from_slice(words)),
            None => Bytes::copy_from_slice(words),
        };
        let words = String::from_utf8_lossy(&words);
        let lines = words.lines().map(|line| format!("{}\n", Inert(line)));
        Greeting::Refused(lines.collect())
    }

    async fn say(&self, status: u16, text: String, sink: &mut Sink) -> Ending {
        let mut output = self.output(head(status, "text/plain; charset=utf-8"), sink);
        output.push(Stream::Stdout, text.into()).await.ok();
        Ending::Answered(output.finish().await)
    }

    /// A marker would corrupt a pack, so an answer that echoes a password is cut off instead.
    async fn relay(&self, start: Bytes, process: &mut Process, sink: &mut Sink) -> Ending {
        let cut = |cause| Ending::Unanswered(cause, Tail { truncated: true, ..Tail::default() });
        let mut scrubber = self.secrets.as_ref().map(|secrets| secrets.scrubber());
        let (mut bytes, mut last) = (start, false);
        loop {
            if let Some(scrubber) = &mut scrubber {
                bytes = if last { scrubber.finish(bytes) } else { scrubber.push(bytes) };
                if scrubber.redactions() > 0 {
                    return cut(Code::BadResponse.because(
                        "The server's answer holds a sealed password, so it was cut off. Tell the owner.",
                    ));
                }
            }
            if sink.chunk(Stream::Stdout, bytes).await.is_err() {
                return cut(Stop::refusal());
            }
            bytes = match last {
                true => return Ending::Answered(Tail::default()),
                false => match process.next().await {
                    Ok((Stream::Stdout, bytes)) => bytes,
                    Ok((Stream::Stderr, _)) => Bytes::new(),
                    // With any code: protocol 0 fails at the end of each round of negotiation.
                    Err(End::Exited) => {
                        last = true;
                        Bytes::new()
                    }
                    Err(End::Detached) => return cut(lost()),
                    Err(End::Refused(cause) | End::Cut(cause)) => return cut(cause),
                },
            };
        }
    }
}

fn head(status: u16, content_type: &str) -> Head {
    Head::Http { status, headers: vec![("content-type".into(), content_type.into())] }
}
