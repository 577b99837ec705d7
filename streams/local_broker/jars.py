"""Discovery of Java, and download of Apache Kafka's jars, pinned in kafka-jars.txt, into the user's cache."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path
lazy from jgo.maven import MavenContext

from ...schemas.errors import FewfixError, format_error

_MIN_JAVA_VERSION = 25


class KafkaUnavailableError(FewfixError):
    """This machine cannot run Apache Kafka."""


def find_java() -> str:
    java_home = os.environ.get("JAVA_HOME")
    for executable in filter(None, [java_home and shutil.which("java", path=f"{java_home}/bin"), shutil.which("java")]):
        version_output = subprocess.run([executable, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', version_output)) and int(version[1]) >= _MIN_JAVA_VERSION:
            return executable
    raise KafkaUnavailableError(
        f"Kafka requires Java {_MIN_JAVA_VERSION} or later: install it (`apt install openjdk-25-jre-headless`, "
        "`brew install openjdk`), or run `fewfix worker` against a Kafka of your own"
    )


def resolve_class_path(on_progress: Callable[[float], None]) -> str:
    """Download any missing jars, and return the class path. `on_progress` gets the completed fraction after each."""
    digests = dict(line.split() for line in Path(__file__).with_name("kafka-jars.txt").read_text().splitlines())
    paths = {coordinate: user_cache_path("fewfix") / "jars" / f"{digest}.jar" for coordinate, digest in digests.items()}
    missing_coordinates = [coordinate for coordinate, path in paths.items() if not path.exists()]
    with ThreadPoolExecutor(8) as pool:
        for completed_count, _ in enumerate(
            pool.map(lambda coordinate: _download_jar(coordinate, paths[coordinate]), missing_coordinates), 1
        ):
            on_progress(completed_count / len(missing_coordinates))
    return os.pathsep.join(map(str, paths.values()))


def _download_jar(coordinate: str, path: Path) -> None:
    """Download the Maven `coordinate`, verify its SHA-256 against the stem of `path`, and store it atomically."""
    group, name, version = coordinate.split(":")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as temporary_directory:
            artifact = (
                MavenContext(repo_cache=Path(temporary_directory)).project(group, name).at_version(version).artifact()
            )
            content = artifact.resolve().read_bytes()
            if sha256(content).hexdigest() != path.stem:
                raise RuntimeError("its SHA-256 differs from the pinned checksum")
            (temporary_path := Path(temporary_directory, path.name)).write_bytes(content)
            temporary_path.replace(path)
    except (OSError, RuntimeError) as error:
        raise KafkaUnavailableError(
            f"cannot fetch {coordinate} from Maven Central ({format_error(error):.200}): try again when online, "
            f"or copy {path.parent} from a machine that has it"
        ) from None
