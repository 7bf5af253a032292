//! The variables that say where rules come from under `CONFIG_TYPE=GRPC_XDS_SOTW`.

use anyhow::{Result, ensure};

use super::environment::Environment;
use crate::grpc::xds::{XdsSettings, XdsTls};

pub fn read(environment: &Environment) -> Result<XdsSettings> {
    let tls = XdsTls {
        ca: environment.path("CONFIG_GRPC_XDS_SERVER_TLS_CACERT"),
        cert: environment.path("CONFIG_GRPC_XDS_CLIENT_TLS_CERT"),
        key: environment.path("CONFIG_GRPC_XDS_CLIENT_TLS_KEY"),
        server_name: environment.get("CONFIG_GRPC_XDS_SERVER_TLS_SAN").map(str::to_owned),
    };
    let uses_tls = environment.flag("CONFIG_GRPC_XDS_SERVER_USE_TLS")?;
    ensure!(
        !uses_tls || tls.cert.is_some() == tls.key.is_some(),
        "set both CONFIG_GRPC_XDS_CLIENT_TLS_CERT and CONFIG_GRPC_XDS_CLIENT_TLS_KEY, or neither"
    );
    let metadata = environment.text("CONFIG_GRPC_XDS_NODE_METADATA", "");
    let metadata = metadata.split(',').filter_map(|pair| pair.split_once('='));
    Ok(XdsSettings {
        server: environment.text("CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000"),
        node_id: environment.text("CONFIG_GRPC_XDS_NODE_ID", "default"),
        node_metadata: metadata.map(|(key, value)| (key.into(), value.into())).collect(),
        headers: environment.pairs("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS")?,
        tls: uses_tls.then_some(tls),
    })
}
