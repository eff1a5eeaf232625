# Debian 12 for AArch64 in QEMU, with Yama at scope 1 and a user who is not root.
host_packages=(qemu-system-arm cpio gcc-aarch64-linux-gnu libc6-dev-arm64-cross)

set_up() {
    local apt=(private_apt -o APT::Architecture=arm64 -o APT::Architectures=arm64)
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends \
        python3.11 busybox-static libstdc++6 util-linux gdb-minimal linux-image-cloud-arm64 \
        tiny-initramfs
    mkdir -p "$work/root" "$work/kernel"
    for package in "$work"/apt/archives/*.deb; do
        case $package in
            */linux-image-*) dpkg-deb --fsys-tarfile "$package" | tar -x -C "$work/kernel" --exclude=./lib ;;
            *) dpkg-deb -x "$package" "$work/root" ;;
        esac
    done
    cp "$work"/kernel/boot/vmlinuz-* "$cache/vmlinuz"
    rm -rf "$work"/root/usr/share/{doc,locale,man}
    compile_ahead "$work/root/usr/lib/python3.11"
    pack "$work/root" >"$cache/system.cpio"
}

# The host's Python is the guest's version, and many times quicker.
compile_ahead() { /usr/bin/python3 -m compileall -q --invalidation-mode unchecked-hash "$1"; }

pack() { (cd "$1" && find . | cpio --quiet -o -H newc -R 0:0); }

check() {
    local guest=$work/guest
    install_wheels "$guest/usr/local/lib/python3.11/dist-packages" --python-platform aarch64-manylinux_2_28
    compile_ahead "$guest"
    mv "$work/checks" "$guest"
    aarch64-linux-gnu-gcc -shared -fPIC -pthread -g -O1 tests/platforms/faults.c -o "$guest/libfaults.so"
    install .ci/platforms/arm64-init "$guest/init"
    printf '%s\0' "$@" >"$guest/arguments"
    chmod -R a+rX "$guest"
    pack "$guest" | cat "$cache/system.cpio" - >"$work/initrd"
    timeout --foreground 1800 qemu-system-aarch64 -M virt -cpu cortex-a72 -smp 2 -m 2048 -nic none -no-reboot \
        -display none -monitor none -serial stdio -kernel "$cache/vmlinuz" -initrd "$work/initrd" \
        -append "console=ttyAMA0 quiet panic=-1 sysctl.kernel.yama.ptrace_scope=1" </dev/null |
        tr -d '\r' | tee "$work/console"
    grep -qx "pytest's exit status: 0" "$work/console"
}
