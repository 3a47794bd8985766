"""What must hold after any number of kills. Each function yields what is wrong."""

import re
from collections import Counter
from itertools import groupby


def runs_end_as_they_should(jobs, listed):
    for job in jobs:
        status, error = job.state["status"], job.state["error"] or ""
        if len(job.run_ids) != 1:
            yield f"{job.name}: one event has the runs {job.run_ids}"
        if status != job.expected.status or job.expected.error not in error:
            yield f"{job.name}: it is {status} ({error}), not {job.expected.status} ({job.expected.error})"
    for run_id in {run["id"] for run in listed}.difference(*(job.run_ids for job in jobs)):
        yield f"nobody asked for the run {run_id}"


def events_arrive_in_order(jobs):
    for job in jobs:
        if job.sent:
            heard = job.state["output"] or []
            if [payload for payload, _ in groupby(heard)] != list(job.sent) or Counter(heard) - job.sent:
                yield f"{job.name}: it was sent {dict(job.sent)}, and heard {heard}"


def commands_run_once(jobs, ledger, containers_started):
    for job in jobs:
        ran = Counter(line.step for line in ledger.began(job.name))
        may_run = ["endless"] if job.kind == "superseded" and ran else []
        if ran != Counter([*job.expected.commands, *may_run]):
            yield f"{job.name}: its commands ran {dict(ran)} times"
        if len({line.saw["word"] for line in ledger.began(job.name)}) > 1:
            yield f"{job.name}: a finished step gave another value later"
        if (started := containers_started[min(job.run_ids)]) != (job.kind == "docker"):
            yield f"{job.name}: the engine started {started} containers for it"
    misses = sum(not job.state["output"][1] for job in jobs if job.kind == "cached" and job.state["output"])
    if (installs := len(ledger.began("anyone"))) != misses:
        yield f"the cached command ran {installs} times for {misses} misses"


def commands_see_the_right_files(jobs, ledger, *, caches_may_be_cold):
    locks, carried = {line.nonce: line.saw["lock"] for line in ledger.began("anyone")}, {}
    for job in jobs:
        left = {line.step: line.nonce for line in ledger.began(job.name)}
        left |= dict(re.findall(r"(container) began (\S+)", job.log))
        if job.kind == "cached" and job.state["output"]:
            left["install"] = job.state["output"][0]
            if locks.get(left["install"]) != str(job.lock):
                yield f"{job.name}: it was given what another lock file installed"
        for line in ledger.began(job.name):
            wanted = {step: left.get(step) for step in job.expected.commands.get(line.step, [])}
            wanted |= {"word": line.saw["word"], "commit": re.sub("-.-child$", "", job.name)}
            if line.step == "carry":
                wanted |= {} if caches_may_be_cold and "one" not in line.saw else carried.get(job.branch, {})
                carried[job.branch] = dict.fromkeys(["one", "other"], line.nonce)
            if line.saw != wanted:
                yield f"{job.name}: {line.step} saw {line.saw}, not {wanted}"


def output_is_kept_once(jobs, ledger, http):
    for job in jobs:
        for line in ledger.began(job.name):
            counts = [job.log.count(f"{line.step} {verb} {line.nonce}\n") for verb in ("began", "ended")]
            if counts != [1, 1] and (line.step != "endless" or max(counts) > 1):
                yield f"{job.name}: the log has the first and last line of {line.step} {counts} times"
            if line.step == "pack" and (kept := http.get(f"{job.api}/artifacts/marks/pack").text) != f"{line.nonce}\n":
                yield f"{job.name}: its artifact is {kept!r}"


def deploys_follow_approval(ledger):
    approved = set()
    for line in ledger.lines:
        if line.verb == "approved":
            approved.add(line.job)
        elif (line.step, line.verb) == ("deploy", "began"):
            if line.job not in approved:
                yield f"{line.job}: it deployed with no approval, or twice on one"
            approved.discard(line.job)


def holders_take_turns(jobs, ledger):
    locks = {"keyed": "key", "terminated": "key", "approved": "environment"}
    wants = {job.name: (job.project.name, locks[job.kind]) for job in jobs if job.kind in locks}
    holders, overlaps = {}, set()
    for line in ledger.lines:
        if line.job in wants and line.step in ("exclusive", "endless", "deploy"):
            if line.verb == "began":
                holders[wants[line.job]] = line.job
            elif holders[wants[line.job]] != line.job:
                overlaps.add(f"{line.job}: it still ran when {holders[wants[line.job]]} got its {wants[line.job][1]}")
    yield from sorted(overlaps)


def the_forge_knows_the_end(jobs, github):
    states = {(status["repo"], status["sha"]): status["state"] for status in list(github.statuses)}
    for job in jobs:
        if job.kind == "child":
            continue
        status, repo = job.state["status"], job.project.name
        if job.project.has_app:
            shown = [check.get("conclusion") for check in github.checks_of(job.state["id"])]
            wanted = {"complete": "success", "errored": "failure", "terminated": "cancelled"}.get(status)
        else:
            shown = [states.get((repo, job.sha))]
            wanted = {"complete": "success", "errored": "failure", "terminated": "error"}.get(status)
        if shown[-1:] != [wanted] or None in shown or shown.count(wanted) > 1:
            yield f"{job.name}: it is {status}, and its commit shows {shown}"
        if job.kind == "pull":
            comments = [each for each in github.comments_of(repo) if f"pull-{each['pr']}" == job.branch]
            if len(comments) != 1:
                yield f"{job.name}: it has {len(comments)} comments"
        if job.kind in ("approved", "rejected", "left"):
            ends = [each["states"][-1:] for each in github.deployments_of(repo) if each["ref"] == job.sha]
            right = [[["failure"]]] if job.was_interrupted else [[["success"]], [["inactive"]]]
            if ends not in (right if job.kind == "approved" else [[]]):
                yield f"{job.name}: its deployments on the forge ended as {ends}"
    yield from github.violations


def the_service_met_no_fault(log):
    yield from {entry[-1500:] for entry in re.split(r"\n(?=\d{4}-)", log) if "Traceback" in entry}
