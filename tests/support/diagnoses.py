"""Reads what `pinion doctor --json` prints."""

import json


class Diagnosis(dict):
    """The checks by name, or by (name, subject). Every answer is held to the format."""

    def __init__(self, result):
        whole = json.loads(result.out)
        self.uses, self.healthy = whole["uses"], whole["healthy"]
        assert (whole["format"], result.err, result.status) == (1, "", 0 if self.healthy else 1)
        assert self.healthy == all(check["status"] != "failed" for check in whole["checks"])
        for check in whole["checks"]:
            assert check["detail"] and (check["remedy"] or check["status"] in ("ok", "absent"))
            self[(check["check"], check["subject"]) if check["subject"] else check["check"]] = check

    def expect(self, name, status, detail="", remedy=""):
        check = self[name]
        assert check["status"] == status and detail in check["detail"], check
        assert remedy in (check["remedy"] or ""), check
