//! Generates the gRPC stubs. protox compiles the `.proto` files, so nobody needs `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let services = ["tenure_proto/v1/admin.proto", "tenure_proto/v1/broker.proto"];
    let mut files = protox::compile(services, ["proto"])?;
    for file in &mut files.file {
        // Otherwise the indented parts of the comments would be run as doctests.
        file.source_code_info = None;
    }
    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .bytes(".")
        .compile_fds(files)?;
    Ok(())
}
