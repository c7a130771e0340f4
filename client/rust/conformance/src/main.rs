//! The conformance suite's driver for the Rust client: calls on stdin, answers on stdout.
//!
//! docs/internals/conformance.md describes the lines.

mod calls;
mod json;
mod load;

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tenure::Client;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::task::AbortHandle;

use crate::calls::Driver;
use crate::json::Failure;

#[tokio::main]
async fn main() -> ExitCode {
    let timeout_ms = std::env::args().nth(1).and_then(|argument| argument.parse().ok());
    let timeout = Duration::from_millis(timeout_ms.expect("a timeout in milliseconds"));
    match Client::builder().timeout(timeout).build() {
        Ok(client) => {
            serve(Arc::new(Driver::new(client.clone()))).await;
            client.close().await;
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(driver: Arc<Driver>) {
    let running = Arc::new(Mutex::new(HashMap::<u64, AbortHandle>::new()));
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await.expect("a readable line") {
        let call: Value = serde_json::from_str(&line).expect("a line of JSON");
        let number = json::number(&call["call"]);
        if call["op"] == "cancel" {
            running
                .lock()
                .unwrap()
                .get(&json::number(&call["target"]))
                .inspect(|call| call.abort());
            answer(number, Ok(Value::Null));
            continue;
        }
        let (driver, running) = (driver.clone(), running.clone());
        let task = tokio::spawn(async move { driver.run(&call).await });
        running.lock().unwrap().insert(number, task.abort_handle());
        tokio::spawn(async move {
            let result = task.await.unwrap_or_else(|error| {
                Err(Failure::new(if error.is_cancelled() { "Cancelled" } else { "Panic" }, error))
            });
            running.lock().unwrap().remove(&number);
            answer(number, result);
        });
    }
}

fn answer(call: u64, result: Result<Value, Failure>) {
    let line = match result {
        Ok(value) => json!({"call": call, "ok": value}),
        Err(Failure(error)) => json!({"call": call, "error": error}),
    };
    println!("{line}");
}
