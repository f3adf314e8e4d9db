//! Writes cases where the peers can read them: `cases.json`, and the inputs' raw bytes.

use crate::{Case, Outcome};
use evenkeel::s;
use serde_json::{Value, json};
use std::{collections::HashMap, fs, path::Path, time::Instant};

/// About how many elements of a result are compared with each peer's.
const SAMPLE_LEN: usize = 1024;

pub fn export(folder: &Path, names: &[&str]) -> Outcome {
    let mut written = HashMap::new();
    let cases = names
        .iter()
        .map(|name| export_case(folder, &Case::named(name)?, &mut written))
        .collect::<Outcome<Vec<Value>>>()?;
    fs::write(folder.join("cases.json"), serde_json::to_vec(&cases)?)?;
    Ok(())
}

/// `written` has the length of each file so far.
fn export_case(folder: &Path, case: &Case, written: &mut HashMap<String, usize>) -> Outcome<Value> {
    let mut inputs = case.inputs();
    let job = case.job(&mut inputs);
    case.device.synchronize()?;
    let start = Instant::now();
    let result_bytes = job.run()?;
    case.device.synchronize()?;
    let first_call = start.elapsed();

    let mut described = Vec::new();
    for input in &inputs.made {
        let len = written.entry(input.file.clone()).or_default();
        if *len < input.bytes.len() {
            fs::write(folder.join(&input.file), &input.bytes)?;
            *len = input.bytes.len();
        }
        described.push(json!({ "file": input.file, "dtype": input.dtype, "shape": input.shape }));
    }

    let result = job.result()?;
    let shape = result.infer_shape()?;
    let stride = (shape.iter().product::<usize>() / SAMPLE_LEN) | 1;
    Ok(json!({
        "name": case.name(),
        "workload": case.workload.0,
        "size": case.size.name,
        "inputs": described,
        "elements": case.size.len(),
        "shape": *shape,
        "bytes": inputs.bytes() + result_bytes,
        "stride": stride,
        "sample": result.reshape([-1]).slice(s![..;stride]).to_vec()?,
        "first_call_seconds": first_call.as_secs_f64(),
    }))
}
