//! `graphql = "query"`: the request may hold nothing but queries.

use super::fields::Member;
use crate::refusal::{Code, Refusal};
use crate::request::{HttpRequest, Method};
use apollo_parser::Parser;
use apollo_parser::cst::{CstNode, Definition, Document, Field};
use serde::{Deserialize, de::IgnoredAny};

const BATCH_LIMIT: usize = 100;
const TEXT_LIMIT: usize = 256 * crate::KIB;

/// No other key and no key twice: a persisted query, or a server that ignores case, could run
/// something that we did not see.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    query: String,
    #[serde(rename = "variables")]
    _variables: Option<IgnoredAny>,
    #[serde(rename = "operationName")]
    _operation_name: Option<IgnoredAny>,
}

/// `kind` is the content type that will be sent, in lower case, and `body` is decoded.
pub(super) fn check(
    request: &HttpRequest,
    kind: &str,
    body: &[u8],
    withhold: &[Member],
) -> Result<(), Refusal> {
    let no_query = || {
        Code::NotAllowed.because(
            "takes well-formed GraphQL queries only, as JSON with `query`, `variables` and \
             `operationName`. A mutation needs a write capability.",
        )
    };
    let all = documents(request, kind, body).filter(|all| !all.is_empty()).ok_or_else(no_query)?;
    if all.len() > BATCH_LIMIT || all.iter().map(String::len).sum::<usize>() > TEXT_LIMIT {
        return Err(Code::TooLarge
            .because("The request is past 100 queries or 256 KiB of query text. Split it."));
    }
    for text in &all {
        // In the answer, an alias would hide the name.
        if let Some(name) = selected(&parse(text).ok_or_else(no_query)?, withhold) {
            return Err(Code::NotAllowed
                .because(format!("withholds the field `{name}`. Leave it out of the query.")));
        }
    }
    Ok(())
}

fn selected<'a>(document: &Document, names: &'a [Member]) -> Option<&'a str> {
    names.first()?;
    document.syntax().descendants().filter_map(|node| Field::cast(node)?.name()).find_map(|field| {
        names.iter().map(Member::as_str).find(|name| *name == field.text().as_str())
    })
}

fn documents(request: &HttpRequest, kind: &str, body: &[u8]) -> Option<Vec<String>> {
    if request.method == Method::Get && body.is_empty() {
        let pairs = Vec::from_iter(url::form_urlencoded::parse(request.query().as_bytes()));
        let known =
            pairs.iter().all(|(key, _)| ["query", "variables", "operationName"].contains(&&**key));
        let queries =
            pairs.into_iter().filter(|(key, _)| key == "query").map(|(_, query)| query.into());
        return (known && !request.query().contains(';')).then(|| queries.collect());
    }
    let kind = kind.replace(' ', "");
    if !matches!(&*kind, "application/json" | "application/json;charset=utf-8")
        || !request.query().is_empty()
    {
        return None;
    }
    let bodies: Vec<Body> = match body.trim_ascii_start().first()? {
        b'[' => serde_json::from_slice(body).ok()?,
        _ => vec![serde_json::from_slice(body).ok()?],
    };
    Some(bodies.into_iter().map(|body| body.query).collect())
}

/// Absent unless it holds only queries.
fn parse(document: &str) -> Option<Document> {
    // Parsers disagree on whether a lone carriage return or a Unicode line break ends a comment.
    if document.replace("\r\n", "").contains(['\r', '\u{85}', '\u{2028}', '\u{2029}']) {
        return None;
    }
    let tree = Parser::new(document).recursion_limit(128).token_limit(100_000).parse();
    let queries = tree.errors().next().is_none()
        && tree.document().definitions().all(|definition| match definition {
            Definition::OperationDefinition(operation) => {
                operation.operation_type().is_none_or(|kind| kind.query_token().is_some())
            }
            Definition::FragmentDefinition(_) => true,
            _ => false,
        });
    queries.then(|| tree.document())
}
