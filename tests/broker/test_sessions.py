from tenure_broker import Shard, sessions
from tenure_proto import batches
from tenure_proto.batches import Item
from tenure_proto.units import DAY_MS, MINUTE_MS
from tenure_proto.v1.commands_pb2 import Append, Command, Write
from tenure_proto.v1.log_pb2 import OpenSession, Operation, SessionWrite
from tenure_proto.v1.refusal_pb2 import Refusal

APPEND = Command(append=Append(stream="s", batch=batches.encode([Item(b"a")])))


def open_sessions(driver, count):
    return driver.apply(*[Operation(open_session=OpenSession())] * count).results


def write(driver, session, sequence, answered=0, commands=(APPEND,)):
    sent = Write(sequence=sequence, answered=answered, commands=commands)
    return driver.apply(Operation(write=SessionWrite(session=session, write=sent))).results[0]


def restart(driver, tmp_path):
    driver.shard.save()
    driver.shard.close()
    driver.shard = Shard(0, tmp_path / "shard.db")


def refusal(size_bytes):
    return Command(refused=Refusal(reason=Refusal.TOO_LARGE, message="x" * size_bytes))


def test_a_repeat_applies_once_and_gets_its_first_answer_after_a_failover(driver, tmp_path):
    (session,) = open_sessions(driver, 1)
    answers = [write(driver, session, sequence) for sequence in range(1, 33)]
    restart(driver, tmp_path)
    driver.take_over(1000, salt=2)
    assert [write(driver, session, sequence) for sequence in range(1, 33)] == answers
    assert [answer.outcomes[0].appended.first_offset for answer in answers] == list(range(32))
    assert driver.shard.end_offset("s") == 32


def test_a_refused_command_uses_its_number_and_stops_no_other(driver):
    (session,) = open_sessions(driver, 1)
    missing = Command(append=Append(stream="t", batch=APPEND.append.batch))
    commands = [missing, refusal(1), Command(), APPEND]
    answer = write(driver, session, 1, commands=commands)
    reasons = [outcome.refused.reason for outcome in answer.outcomes]
    assert reasons == [Refusal.NOT_FOUND, Refusal.TOO_LARGE, Refusal.INVALID_ARGUMENT, 0]
    driver.add_stream("t")
    assert write(driver, session, 1, commands=commands) == answer
    assert driver.shard.end_offset("t") == 0


def test_a_number_out_of_turn_is_refused_and_not_used(driver):
    (session,) = open_sessions(driver, 1)
    for sequence in (0, 2, 2**64 - 1):
        answer = write(driver, session, sequence)
        assert (answer.sequence, answer.refused.reason) == (sequence, Refusal.INVALID_ARGUMENT)
    assert write(driver, session, 1, answered=2**64 - 1).outcomes[0].appended.first_offset == 0


def test_a_write_without_a_session_applies_each_time(driver):
    write(driver, 0, 5)
    write(driver, 0, 5)
    assert driver.shard.end_offset("s") == 2


def test_a_repeat_whose_answer_was_forgotten_has_an_unknown_outcome(driver):
    tidy, careless, greedy = open_sessions(driver, 3)
    write(driver, tidy, 1)
    write(driver, tidy, 2, answered=1)
    for sequence in range(1, 34):
        write(driver, careless, sequence)
    for sequence in (1, 2):
        write(driver, greedy, sequence, commands=[refusal(sessions.MAX_SESSION_ANSWER_BYTES)])
    for session in (tidy, careless, greedy):
        assert write(driver, session, 1).refused.reason == Refusal.OUTCOME_UNKNOWN
        assert write(driver, session, 2).outcomes
    assert driver.shard.end_offset("s") == 35


def test_an_idle_session_ends_without_waking_the_shard(driver):
    idle, busy = open_sessions(driver, 2)
    assert driver.shard.next_due_ms() is None
    driver.advance(9 * MINUTE_MS)
    assert driver.shard.has_session(idle)
    driver.time_ms += DAY_MS
    assert write(driver, busy, 1).outcomes
    assert write(driver, idle, 1).refused.reason == Refusal.SESSION_ENDED
    assert write(driver, 2**64 - 1, 1).refused.reason == Refusal.SESSION_ENDED


def test_the_least_recently_used_session_makes_way_also_after_a_restart(driver, tmp_path):
    opened = open_sessions(driver, sessions.MAX_SESSIONS)
    write(driver, opened[0], 1)
    restart(driver, tmp_path)
    open_sessions(driver, 2)
    assert [each for each in opened if not driver.shard.has_session(each)] == opened[1:3]


def test_sessions_make_way_when_their_answers_take_too_much(driver):
    opened = open_sessions(driver, 10)
    for session in opened[:9]:
        write(driver, session, 1, commands=[refusal(sessions.MAX_ANSWER_BYTES // 9)])
    assert list(map(driver.shard.has_session, opened)) == [False] + [True] * 8 + [False]


def test_sessions_and_leases_do_not_recur_after_a_restore(driver, tmp_path):
    driver.publish("s", [Item(b"a")])
    driver.shard.save()
    histories = []
    for salt in (2, 3):
        driver.shard.close()
        Shard.reset_applied(tmp_path / "shard.db")
        driver.shard = Shard(0, tmp_path / "shard.db")
        assert driver.shard.applied == (0, 0)
        driver.take_over(0, salt)
        opened = open_sessions(driver, 5)
        assert all(0 < session < 2**63 for session in opened)
        histories.append({*opened, driver.poll("s", "g", "w")[0].lease})
    assert histories[0].isdisjoint(histories[1])
