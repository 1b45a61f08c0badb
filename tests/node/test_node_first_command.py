"""A template with no readiness probe is Ready before its runtime listens."""

from concurrent.futures import ThreadPoolExecutor


def test_twenty_of_twenty_first_commands_succeed_on_a_template_with_no_probe(installation):
    installation.install(tenant={"warmPool": installation.create_plain_pool()})

    def first_command(number):
        session = installation.session()
        result = session.run(f"echo {number} >> runs; cat runs")
        session.end()
        return result["stdout"] or result["stderr"]

    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(first_command, range(20)))

    assert outputs == [f"{number}\n" for number in range(20)]
