//! The loop's promises, on real sockets and the real clock.

use std::io::Write;
use std::time::{Duration, Instant};

use ae::{EventLoop, Handler, Interest, Ready, Sleep, TimerId, Token};
use mio::net::UnixStream;

/// Records what it is called with, and stops after `turns` turns.
#[derive(Default)]
struct Recorder {
    turns: usize,
    busy: bool,
    repeat: Option<Duration>,
    cancel_when_fired: bool,
    files: Vec<(Token, Ready)>,
    timers: Vec<TimerId>,
}

impl Handler for Recorder {
    fn file_event(&mut self, _: &mut EventLoop, token: Token, ready: Ready) {
        self.files.push((token, ready));
    }

    fn time_event(&mut self, event_loop: &mut EventLoop, timer: TimerId) -> Option<Duration> {
        self.timers.push(timer);
        if self.cancel_when_fired {
            assert!(event_loop.delete_time_event(timer));
        }
        self.repeat
    }

    fn before_sleep(&mut self, event_loop: &mut EventLoop) -> Sleep {
        match self.turns.checked_sub(1) {
            Some(left) => self.turns = left,
            None => event_loop.stop(),
        }
        if self.busy {
            Sleep::No
        } else {
            Sleep::UntilEvent
        }
    }
}

fn run(event_loop: &mut EventLoop, mut recorder: Recorder) -> Recorder {
    event_loop.run(&mut recorder).unwrap();
    recorder
}

fn busy(turns: usize) -> Recorder {
    Recorder {
        turns,
        busy: true,
        ..Recorder::default()
    }
}

fn watched_pair(event_loop: &EventLoop) -> (UnixStream, UnixStream) {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    event_loop
        .file_events()
        .create(&mut ours, Token(7), Interest::READABLE)
        .unwrap();
    (ours, theirs)
}

#[test]
fn unread_data_is_reported_once() {
    let mut event_loop = EventLoop::new().unwrap();
    let (_ours, mut theirs) = watched_pair(&event_loop);
    theirs.write_all(b"x").unwrap();
    let readable = Ready {
        readable: true,
        ..Ready::default()
    };
    assert_eq!(run(&mut event_loop, busy(5)).files, [(Token(7), readable)]);
}

#[test]
fn data_and_a_close_can_be_one_event() {
    let mut event_loop = EventLoop::new().unwrap();
    let (_ours, mut theirs) = watched_pair(&event_loop);
    theirs.write_all(b"x").unwrap();
    theirs.shutdown(std::net::Shutdown::Write).unwrap();
    let closed = Ready {
        readable: true,
        writable: false,
        peer_closed: true,
    };
    assert_eq!(run(&mut event_loop, busy(5)).files, [(Token(7), closed)]);
}

#[test]
fn a_deleted_source_is_silent() {
    let mut event_loop = EventLoop::new().unwrap();
    let (mut ours, mut theirs) = watched_pair(&event_loop);
    event_loop.file_events().delete(&mut ours).unwrap();
    theirs.write_all(b"x").unwrap();
    assert_eq!(run(&mut event_loop, busy(5)).files, []);
}

#[test]
fn due_timers_fire_earliest_first_and_deleted_ones_never() {
    let mut event_loop = EventLoop::new().unwrap();
    let first = event_loop.create_time_event(Duration::ZERO);
    let deleted = event_loop.create_time_event(Duration::ZERO);
    let second = event_loop.create_time_event(Duration::from_millis(1));
    event_loop.create_time_event(Duration::MAX);
    assert!(event_loop.delete_time_event(deleted));
    std::thread::sleep(Duration::from_millis(2));
    assert_eq!(run(&mut event_loop, busy(3)).timers, [first, second]);
    assert!(!event_loop.delete_time_event(first));
}

#[test]
fn the_loop_sleeps_until_a_timer_is_due() {
    let mut event_loop = EventLoop::new().unwrap();
    let started = Instant::now();
    let timer = event_loop.create_time_event(Duration::from_millis(20));
    assert_eq!(
        run(
            &mut event_loop,
            Recorder {
                turns: 1,
                ..Recorder::default()
            }
        )
        .timers,
        [timer]
    );
    assert!(started.elapsed() >= Duration::from_millis(20));
}

#[test]
fn a_timer_fires_once_a_turn_and_may_cancel_itself() {
    for (cancel_when_fired, expected) in [(false, 4), (true, 1)] {
        let mut event_loop = EventLoop::new().unwrap();
        event_loop.create_time_event(Duration::ZERO);
        let recorder = Recorder {
            repeat: Some(Duration::ZERO),
            cancel_when_fired,
            ..busy(4)
        };
        assert_eq!(run(&mut event_loop, recorder).timers.len(), expected);
    }
}

#[test]
fn another_thread_can_wake_the_loop() {
    let mut event_loop = EventLoop::new().unwrap();
    let waker = event_loop.file_events().waker(Token(1)).unwrap();
    let thread = std::thread::spawn(move || waker.wake().map(|()| waker));
    let recorder = run(
        &mut event_loop,
        Recorder {
            turns: 1,
            ..Recorder::default()
        },
    );
    assert_eq!(recorder.files[0].0, Token(1));
    thread.join().unwrap().unwrap();
}
