//! `postern mcp`: the tools, served by rmcp on stdio in both eras of the protocol.

mod stdio;
mod transport;

use crate::envelope::Outcome;
use crate::session::Broker;
use crate::tools::{DEFINITIONS, Presets, Tool, Tools};
use os::home::Home;
use os::parent::Parent;
use protocol::KIB;
use protocol::caller::{Claims, Coverage};
use protocol::text::clip;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, MetaObject, PaginatedRequestParams, ProgressNotificationParam,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;
use std::convert::Infallible;
use std::{future, io, sync::Arc, time::Duration};
use tokio::time::sleep;
use transport::{RawArguments, Transport};

const NAME: &str = "postern";
const INSTRUCTIONS: &str = "Postern makes API calls and runs SSH commands with credentials that \
    you never see. Call list_capabilities first. The owner approves in Postern itself: if a call \
    stays queued, tell them what `next` says.";

const PROGRESS_PERIOD: Duration = Duration::from_secs(2);
/// After EOF: for the answers that need nobody, such as to a few lines piped in.
const LAST_ANSWERS: Duration = Duration::from_millis(100);
/// After that: for the client to take what was written.
const LAST_WRITES: Duration = Duration::from_secs(1);

struct Server {
    tools: Arc<Tools>,
    presets: Presets,
}

/// Serves until the client closes either end, or exits.
pub fn mcp(home: Home, presets: Presets) -> io::Result<()> {
    crate::block_on(async move {
        let (_blocking_again, input, output) = stdio::open()?;
        let broker = Broker::new(home, Coverage::Process, Claims::default());
        let (tools, closed) = (Arc::new(Tools::new(broker)), output.clone());
        let server = Server { tools: tools.clone(), presets };
        let serving = tokio::spawn(async move {
            // It fails only when the client leaves before its first request.
            if let Ok(running) =
                rmcp::serve_server(server, Transport::new(input, output.clone())).await
            {
                running.waiting().await.ok();
            }
            output.drained_to(0).await;
        });
        // rmcp alone would keep the session, and its cards, for five more seconds.
        let leaving = async {
            tokio::select! {
                () = closed.hung_up.notified() => {}
                // One of its descendants may keep the pipe.
                () = Parent::original().exited() => {}
            }
            sleep(LAST_ANSWERS).await;
            tokio::join!(tools.broker.close(), sleep(LAST_WRITES)).0
        };
        tokio::select! {
            biased;
            _ = serving => Ok(()),
            () = leaving => Ok(()),
        }
    })?
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(NAME, protocol::VERSION))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = serde_json::from_str(DEFINITIONS)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let mut list = ListToolsResult::with_all_items(tools);
        list.meta = identity(&context);
        Ok(list)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = request.name.parse::<Tool>();
        let tool = tool.map_err(|error| ErrorData::invalid_params(error.to_string(), None))?;
        let arguments = context.extensions.get().map_or("{}", |RawArguments(json)| json);
        let client = || context.client_info().map(|client| clip(&client.name, KIB));
        let outcome = match tool.read(arguments, &self.presets) {
            Err(refusal) => refusal.into(),
            Ok((call, _)) => tokio::select! {
                biased;
                // rmcp sends nothing for a cancelled request.
                () = context.ct.cancelled() => return Ok(CallToolResult::default().into()),
                outcome = self.tools.ask(call, client) => outcome,
                never = report_progress(&context) => match never {},
            },
        };
        Ok(result(&outcome).with_meta(identity(&context)).into())
    }
}

/// With no handshake to learn it from, a client is told the server's name in each result.
fn identity(context: &RequestContext<RoleServer>) -> Option<MetaObject> {
    context.meta.protocol_version()?;
    let (mut meta, us) =
        (MetaObject::default(), json!({"name": NAME, "version": protocol::VERSION}));
    meta.insert("io.modelcontextprotocol/serverInfo".into(), us);
    Some(meta)
}

fn result(outcome: &Outcome) -> CallToolResult {
    let content = vec![ContentBlock::text(outcome.envelope())];
    if outcome.is_error() {
        CallToolResult::error(content)
    } else {
        CallToolResult::success(content)
    }
}

async fn report_progress(context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else { return future::pending().await };
    let mut waited = Duration::ZERO;
    loop {
        sleep(PROGRESS_PERIOD).await;
        waited += PROGRESS_PERIOD;
        let progress = ProgressNotificationParam::new(token.clone(), waited.as_secs_f64());
        let message = "Waiting for Postern's owner to approve, or for the server to answer";
        context.peer.notify_progress(progress.with_message(message)).await.ok();
    }
}
