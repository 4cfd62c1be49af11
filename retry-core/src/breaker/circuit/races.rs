//! loom tests of a `Circuit` that threads share.

use std::sync::Arc;
use std::time::Duration;

use loom::{model, thread};

use super::{Breaker, Circuit, CircuitState};

const ONE_HOUR: Duration = Duration::from_secs(3600);

/// Runs `first` and `second` concurrently.
fn run_concurrently<A: Send + 'static, B>(
    circuit: &Arc<Circuit>,
    first: impl FnOnce(&Circuit) -> A + Send + 'static,
    second: impl FnOnce(&Circuit) -> B,
) -> (A, B) {
    let shared = Arc::clone(circuit);
    let first = thread::spawn(move || first(&shared));
    let second = second(circuit);
    let first = first.join().unwrap();
    assert_eq!(circuit.get_healthy_epoch(), circuit.lock().get_healthy_epoch());
    (first, second)
}

fn record_failure(circuit: &Circuit) -> bool {
    circuit.admit().is_ok_and(|permit| permit.failure())
}

#[test]
fn exactly_one_of_two_failures_opens_the_circuit() {
    for threshold in [1, 2] {
        model(move || {
            let circuit = Arc::new(Circuit::new(Breaker::consecutive(threshold, ONE_HOUR)));
            let (first, second) = run_concurrently(&circuit, record_failure, record_failure);
            assert!(first != second && circuit.admit().is_err());
        });
    }
}

#[test]
fn a_success_from_before_the_circuit_opened_does_not_close_it() {
    model(|| {
        let circuit = Arc::new(Circuit::new(Breaker::consecutive(1, ONE_HOUR)));
        let record_success =
            |circuit: &Circuit| circuit.admit().is_ok_and(|permit| permit.success());
        assert_eq!(run_concurrently(&circuit, record_failure, record_success), (true, false));
        assert_eq!(circuit.state(), CircuitState::Open);
    });
}

#[test]
fn exactly_one_of_two_calls_is_the_probe() {
    model(|| {
        let circuit = Arc::new(Circuit::new(Breaker::consecutive(1, Duration::ZERO)));
        record_failure(&circuit);
        let (first, second) =
            run_concurrently(&circuit, Circuit::issue_ticket, Circuit::issue_ticket);
        assert!(first.is_ok() != second.is_ok() && first.or(second).unwrap().is_probe());
    });
}

#[test]
fn a_call_admitted_as_the_probe_succeeds_is_counted() {
    model(|| {
        let circuit = Arc::new(Circuit::new(Breaker::consecutive(1, Duration::ZERO)));
        record_failure(&circuit);
        let probe = circuit.admit().unwrap();
        let admit_and_fail = |circuit: &Circuit| circuit.admit().map(|permit| permit.failure());
        let (opened, closed) = run_concurrently(&circuit, admit_and_fail, |_| probe.success());
        assert!(closed && opened != Ok(false));
    });
}

#[test]
fn a_success_that_races_a_failure_counts_once_toward_the_rate() {
    model(|| {
        let circuit = Arc::new(Circuit::new(Breaker::failure_rate(0.5, 4, ONE_HOUR, ONE_HOUR)));
        let record_success = |circuit: &Circuit| circuit.admit().unwrap().success();
        record_success(&circuit);
        assert_eq!(run_concurrently(&circuit, record_failure, record_success), (false, false));
        // A lost success would leave too few calls, and a duplicated one too low a failure rate.
        assert!(record_failure(&circuit));
    });
}
