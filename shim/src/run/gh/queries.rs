//! Rules for one repository cannot allow GraphQL. Two of gh's queries stand in the way of commands
//! that need only the REST API otherwise, so the same questions are put to that.

use super::capability;
use crate::envelope::Outcome;
use crate::run::answer::{self, Response};
use crate::run::{Run, api};
use http::StatusCode;
use protocol::ids::CredentialName;
use protocol::request::HttpRequest;
use serde_json::{Value, json};

/// Without an answer, `gh auth status` calls the token invalid.
const LOGIN: &str = "query UserCurrent{viewer{login}}";
/// Every `gh release` command that takes a tag looks for a draft this way.
const RELEASE: &str = "query RepositoryReleaseByTag($name:String!$owner:String!$tagName:String!)\
    {repository(owner: $owner, name: $name){release(tagName: $tagName){databaseId,isDraft}}}";
const PAGE: usize = 100;
const PAGES: usize = 20;

/// Absent if the request is for the rules to decide as it is.
pub async fn answer_by_rest(
    run: &Run,
    name: &CredentialName,
    request: &HttpRequest,
) -> Result<Option<Response>, Outcome> {
    let mut credential = run.with.iter().filter(|credential| credential.name == *name);
    if request.target != "/graphql" || credential.all(|it| capability(it, request).is_some()) {
        return Ok(None);
    }
    let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let data = match body["query"].as_str() {
        Some(LOGIN) => {
            let user = api::look_up(run, name, "/user").await?;
            user.map(|user| json!({"viewer": {"login": user["login"]}}))
        }
        Some(RELEASE) => release(run, name, &body["variables"]).await?,
        _ => None,
    };
    let answer = |data| json!({"data": data}).to_string();
    Ok(data.map(|data: Value| answer::whole(StatusCode::OK, "application/json", answer(data))))
}

async fn release(
    run: &Run,
    name: &CredentialName,
    asked: &Value,
) -> Result<Option<Value>, Outcome> {
    let [owner, repository] = ["owner", "name"].map(|key| asked[key].as_str().unwrap_or_default());
    for page in 1..=PAGES {
        let path = format!("/repos/{owner}/{repository}/releases?per_page={PAGE}&page={page}");
        let Some(Value::Array(releases)) = api::look_up(run, name, &path).await? else { break };
        let found = releases.iter().find(|release| release["tag_name"] == asked["tagName"]);
        if found.is_some() || releases.len() < PAGE {
            let found = found.map(|it| json!({"databaseId": it["id"], "isDraft": it["draft"]}));
            return Ok(Some(json!({"repository": {"release": found}})));
        }
    }
    Ok(None)
}
