#!/bin/sh
# Runs in SCONE's tools image, for convert.sh. Reads an image's files as a tar archive, writes
# /fspf.pb, and prints its tag and key.
set -eu

mkdir /rootfs
tar -x -C /rootfs
cd /rootfs
rm -rf dev proc sys tmp etc/hosts etc/resolv.conf var/lib/pubsub-sgx
cd /

{
    scone fspf create fspf.pb
    # All of it, not only our code: Python would load a module that the host put on its path.
    scone fspf addr fspf.pb / --kernel / --authenticated
    scone fspf addr fspf.pb /tmp --ephemeral --encrypted
    # The host resolves names anyway. Every peer is checked by its certificate, or is not trusted.
    scone fspf addr fspf.pb /etc/hosts --kernel /etc/hosts --not-protected
    scone fspf addr fspf.pb /etc/resolv.conf --kernel /etc/resolv.conf --not-protected
    # A role looks for this device only to say whether it is in an enclave.
    scone fspf addr fspf.pb /dev/sgx_enclave --kernel /dev/sgx_enclave --not-protected
    scone fspf addf fspf.pb / /rootfs
} >&2
scone fspf encrypt fspf.pb
