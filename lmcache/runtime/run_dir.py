"""A run's folder: beside its cache, who its roles were, and what it spent."""

import os
from collections.abc import Mapping
from pathlib import Path

from lmcache.cache.keys.redaction import with_digests
from lmcache.cache.report import Report
from lmcache.stores.disk import create_private_file, make_private_folder
from lmcache.support import jsontext
from lmcache.wire.secrets import secret_values

Identities = Mapping[str, Mapping[str, str]]
"""Each role's `fingerprint` and `model`, by its name."""

_ROLES_FILE = "roles.json"
_REPORT_FILE = "report.json"


class RunDir:
    def __init__(self, folder: Path, roles: Identities, allow_changes: bool) -> None:
        """Raises ValueError if the folder is of a run whose roles were different."""
        self._folder = folder
        on_disk = self._recorded_roles()
        recorded, roles = _without_secrets(on_disk), _without_secrets(roles)
        changes = [
            f"role {name!r} had {field} {recorded[name].get(field)!r} and now has {value!r}"
            for name, identity in roles.items()
            if name in recorded
            for field, value in identity.items()
            if recorded[name].get(field) != value
        ]
        if changes and not allow_changes:
            raise ValueError(
                f"cannot resume the run in {folder}: {'; '.join(changes)}. Use another run_dir, "
                "or pass allow_role_changes=True and pay for that role's answers again"
            )
        self._roles = {**recorded, **roles}
        self._roles_changed = self._roles != on_disk

    def _recorded_roles(self) -> Identities:
        path = self._folder / _ROLES_FILE
        try:
            roles = jsontext.load(path.read_bytes())["roles"]
            return {name: dict(identity) for name, identity in roles.items()}
        except FileNotFoundError:
            return {}
        except NotADirectoryError:
            raise ValueError(f"run_dir {self._folder} is a file; give a folder") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ValueError(
                f"{path} is not a record of a run's roles; move it away, or use another run_dir"
            ) from None

    def write_roles(self) -> None:
        if self._roles_changed:
            self._write(_ROLES_FILE, {"version": 1, "roles": self._roles})
            self._roles_changed = False

    def write_report(self, report: Report) -> None:
        self._write(_REPORT_FILE, report.to_dict())

    def _write(self, name: str, data: object) -> None:
        make_private_folder(self._folder)
        written = self._folder / f".{name}.{os.urandom(8).hex()}.tmp"
        try:
            create_private_file(written, jsontext.dump(data, indent=2) + b"\n")
            written.replace(self._folder / name)
        finally:
            written.unlink(missing_ok=True)


def _without_secrets(roles: Identities) -> Identities:
    def shown(identity: Mapping[str, str]) -> Mapping[str, str]:
        if not isinstance(fingerprint := identity.get("fingerprint"), str):
            return identity
        return {**identity, "fingerprint": with_digests(fingerprint, secret_values())}

    return {name: shown(identity) for name, identity in roles.items()}
