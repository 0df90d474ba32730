//! `graphql`: the request may hold nothing but queries, or mutations too, and no alias may carry a
//! withheld field out under another name.

use super::{fields::Member, http::Graphql};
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
    allowed: Graphql,
    request: &HttpRequest,
    kind: &str,
    body: &[u8],
    withhold: &[Member],
) -> Result<(), Refusal> {
    let no_query = || {
        let (what, next) = match allowed {
            Graphql::Query => ("queries only", " A mutation needs a write capability."),
            Graphql::Mutation => ("queries and mutations", ""),
        };
        Code::NotAllowed.because(format!(
            "takes well-formed GraphQL {what}, as JSON with `query`, `variables` and `operationName`.{next}"
        ))
    };
    let all = documents(request, kind, body).filter(|all| !all.is_empty()).ok_or_else(no_query)?;
    if all.len() > BATCH_LIMIT || all.iter().map(String::len).sum::<usize>() > TEXT_LIMIT {
        return Err(Code::TooLarge
            .because("The request is past 100 queries or 256 KiB of query text. Split it."));
    }
    for text in &all {
        let (document, mutates) = parse(text).ok_or_else(no_query)?;
        if mutates && allowed == Graphql::Query {
            return Err(no_query());
        }
        // A mutation is approved singly, and its SDK may select what the answer then withholds.
        if let Some(name) =
            selected(&document, withhold, |field| !mutates || field.alias().is_some())
        {
            return Err(Code::NotAllowed
                .because(format!("withholds the field `{name}`. Leave it out of the query.")));
        }
    }
    Ok(())
}

fn selected<'a>(
    document: &Document,
    names: &'a [Member],
    counts: impl Fn(&Field) -> bool,
) -> Option<&'a str> {
    names.first()?;
    let fields = document.syntax().descendants().filter_map(Field::cast).filter(counts);
    fields.filter_map(|field| field.name()).find_map(|field| {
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

/// Also says whether it holds a mutation. Absent if it holds anything else but queries.
fn parse(document: &str) -> Option<(Document, bool)> {
    // Parsers disagree on whether a lone carriage return or a Unicode line break ends a comment.
    if document.replace("\r\n", "").contains(['\r', '\u{85}', '\u{2028}', '\u{2029}']) {
        return None;
    }
    let tree = Parser::new(document).recursion_limit(128).token_limit(100_000).parse();
    let mut mutates = false;
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => match operation.operation_type() {
                Some(kind) if kind.mutation_token().is_some() => mutates = true,
                Some(kind) if kind.query_token().is_none() => return None,
                _ => {}
            },
            Definition::FragmentDefinition(_) => {}
            _ => return None,
        }
    }
    tree.errors().next().is_none().then(|| (tree.document(), mutates))
}
