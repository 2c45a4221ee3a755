use crate::error::Result;
use crate::state::{Item, State, random_hex};
use crate::{BotName, Setup};
pub(crate) fn admit(setup: &Setup, state: &State, bot: &BotName) -> Result<()> {
    if state.read(bot, Item::IngestToken)?.is_none() && setup.settings.tracing {
        state.write(bot, Item::IngestToken, &random_hex::<16>())?;
    }
    Ok(())
}
pub(crate) fn expel(_setup: &Setup, _state: &State, _bot: &BotName) -> Result<()> {
    Ok(())
}
pub(crate) async fn has_session(
    _setup: &Setup,
    _bot: &BotName,
    _session: &str,
) -> crate::checks::Outcome {
    Err("todo".into())
}
pub(crate) async fn has_exact_handoff(
    _setup: &Setup,
    _from: &BotName,
    _to: &BotName,
    _session: &str,
) -> crate::checks::Outcome {
    Err("todo".into())
}
pub(crate) async fn health(_setup: &Setup) -> Vec<crate::Check> {
    vec![]
}
pub(crate) async fn refuses_wrong_token(_setup: &Setup) -> crate::checks::Outcome {
    Err("todo".into())
}
