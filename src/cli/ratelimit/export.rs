//! The variables that say where statistics go.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::environment::{Environment, listen_address};
use crate::policy::read_sources;
use crate::stats::{Dialect, Export, Mapping, Mappings, PrometheusSettings, StatsSettings, StatsdSettings};

pub fn read(environment: &Environment) -> Result<StatsSettings> {
    let wanted = (
        environment.flag_or("USE_STATSD", true)?,
        environment.flag("USE_DOG_STATSD")?,
        environment.flag("USE_PROMETHEUS")?,
    );
    let export = match wanted {
        _ if environment.flag("DISABLE_STATS")? => Export::None,
        (false, false, false) => Export::None,
        (true, false, false) => statsd(environment, Dialect::Plain)?,
        (false, true, false) => statsd(environment, Dialect::Datadog(mogrifiers(environment)?))?,
        (false, false, true) => prometheus(environment)?,
        _ => {
            bail!("only one of USE_STATSD, USE_DOG_STATSD and USE_PROMETHEUS may be true, and USE_STATSD is by default")
        }
    };
    Ok(StatsSettings { export, tags: environment.pairs("EXTRA_TAGS")? })
}

fn statsd(environment: &Environment, dialect: Dialect) -> Result<Export> {
    let interval = environment.duration("STATS_FLUSH_INTERVAL", Duration::from_secs(10))?;
    ensure!(!interval.is_zero(), "STATS_FLUSH_INTERVAL must be more than 0");
    let host = environment.text("STATSD_HOST", "localhost").replace(['[', ']'], "");
    Ok(Export::Statsd(StatsdSettings { host, port: environment.number("STATSD_PORT", 8125)?, interval, dialect }))
}

fn mogrifiers(environment: &Environment) -> Result<Mappings> {
    let read = |key: &str| {
        let name = |part: &str| format!("DOG_STATSD_MOGRIFIER_{}_{part}", key.to_uppercase());
        let required = |part| {
            environment.get(&name(part)).with_context(|| format!("USE_DOG_STATSD_MOGRIFIERS needs {}", name(part)))
        };
        Mapping::new(required("PATTERN")?, required("NAME")?, environment.pairs(&name("TAGS"))?)
            .map_err(|error| anyhow!("{}: {error}", name("PATTERN")))
    };
    let keys = environment.get("USE_DOG_STATSD_MOGRIFIERS").into_iter().flat_map(|keys| keys.split(','));
    keys.map(read).collect::<Result<_>>().map(Mappings)
}

fn prometheus(environment: &Environment) -> Result<Export> {
    let address = environment.text("PROMETHEUS_ADDR", ":9090");
    let address = address.rsplit_once(':').and_then(|(host, port)| listen_address(host, port.parse().ok()?));
    let address = address.context("PROMETHEUS_ADDR is not understood: write host:port or :port")?;
    let usual = Mappings::usual(environment.flag("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS")?);
    let files = environment.path("PROMETHEUS_MAPPER_YAML").map(|path| read_sources(&path, false));
    let files = files.transpose().context("PROMETHEUS_MAPPER_YAML")?.unwrap_or_default();
    let mappings = files.first().map_or(Ok(usual), Mappings::read).context("PROMETHEUS_MAPPER_YAML")?;
    Ok(Export::Prometheus(PrometheusSettings {
        address,
        path: environment.text("PROMETHEUS_PATH", "/metrics"),
        mappings,
    }))
}
