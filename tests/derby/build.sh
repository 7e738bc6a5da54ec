# shellcheck shell=bash
# Builds the stand-in for Db2. Source it after tests/install.sh, in the root of the repository.

derby_jar=/usr/share/java/derby.jar
derby_out=$(realpath -m "${CARGO_TARGET_DIR:-target}/derby")

# Any warning is an error, so this is the Java's lint too.
build_derby_host() {
    command -v javac >/dev/null || install_packages default-jdk-headless
    [[ -f $derby_jar ]] || install_packages libderby-java
    javac -Xlint:all -Werror -cp "$derby_jar" -d "$derby_out/classes" tests/derby/host/*.java
    cp tests/derby/host/bridge.sql "$derby_out/classes/host/"
    export CAPPLY_DERBY_CLASSPATH=$derby_out/classes:$derby_jar
}

# Each width has its own folder, since the two libraries have one name.
build_derby_drivers() {
    cargo build --quiet -p capply-derby --target-dir "$derby_out/8"
    cargo build --quiet -p capply-derby --target-dir "$derby_out/4" --features four-byte-lengths
    export CAPPLY_DERBY_DRIVER_8=$derby_out/8/debug/libcapply_derby.so
    export CAPPLY_DERBY_DRIVER_4=$derby_out/4/debug/libcapply_derby.so
}
