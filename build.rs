//! Compiles proto/ without protoc.

use std::error::Error;
use std::path::PathBuf;

use prost::Message;
use prost_types::DescriptorProto;
use prost_types::field_descriptor_proto::Type;

/// Reflection shows Envoy's own types, so that a client such as grpcurl takes text and not base64.
fn show_as_text(message: &mut DescriptorProto) {
    for field in &mut message.field {
        if field.r#type() == Type::Bytes && !field.name().starts_with("raw_") {
            field.set_type(Type::String);
        }
    }
    message.nested_type.iter_mut().for_each(show_as_text);
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut files = protox::compile(["ratelimit.proto", "auth.proto", "accesslog.proto"], ["proto"])?;
    let mut builder = tonic_prost_build::configure().build_client(false).bytes(".");
    for (service, reply) in [("ratelimit", "RateLimitResponse"), ("auth", "CheckResponse")] {
        let in_envoy_types = format!("::envoy_types::pb::envoy::service::{service}::v3::{reply}");
        builder = builder.extern_path(format!(".envoy.service.{service}.v3.{reply}"), in_envoy_types);
    }
    let mut generated = files.clone();
    // ShouldRateLimit has a leaner server of its own.
    generated.file.iter_mut().for_each(|file| file.service.retain(|service| service.name() != "RateLimitService"));
    builder.compile_fds(generated)?;

    for file in files.file.iter_mut().filter(|file| file.package().starts_with("envoy")) {
        file.message_type.iter_mut().for_each(show_as_text);
    }
    files.file.iter_mut().for_each(|file| file.source_code_info = None);
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("reflection.bin"), files.encode_to_vec())?;
    Ok(())
}
