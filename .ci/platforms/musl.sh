# CPython 3.11 built against musl, with the musllinux wheels that Alpine would install.
host_packages=(musl-tools make patchelf linux-libc-dev xz-utils)

set_up() {
    local mirror prefix=$cache/python
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    printf '%s\n' "deb-src $mirror bookworm main" "deb $mirror trixie main" >"$work/sources.list"
    local apt=(private_apt -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=/dev/null)
    "${apt[@]}" update
    mkdir "$work/build"
    (
        cd "$work/build"
        "${apt[@]}" source --download-only python3.11 zlib libffi
        for archive in *.orig.tar.{gz,xz,bz2}; do [ ! -f "$archive" ] || tar -xf "$archive"; done
        # musllinux wheels crash on import with Debian 12's musl.
        "${apt[@]}" download musl
        dpkg-deb -x musl_*.deb "$cache/musl"
        export CC=musl-gcc CFLAGS=-O0 MAKEFLAGS="-s -j$(nproc)" PKG_CONFIG=false
        # musl-gcc does not look for the kernel's headers.
        mkdir -p "$prefix/include"
        ln -s /usr/include/{linux,asm-generic,x86_64-linux-gnu/asm} "$prefix/include"
        export CPPFLAGS=-I$prefix/include LDFLAGS="-L$prefix/lib -Wl,-rpath,$prefix/lib"
        (cd zlib-*/ && ./configure --prefix="$prefix" && make install)
        (cd libffi-*/ && ./configure --prefix="$prefix" --disable-docs --disable-multi-os-directory && make install)
        cd Python-*/
        # musl-gcc names glibc's folder, which configure would refuse and setup.py would take headers from.
        sed -i 's/MULTIARCH=$($CC --print-multiarch.*)/MULTIARCH=/' configure
        sed -i '/self.add_multiarch_paths()/d' setup.py
        ./configure --prefix="$prefix" --disable-test-modules --without-ensurepip OPT=-DNDEBUG
        make
        make install
    ) >"$work/build.log" 2>&1 &
    wait $! || { tail -50 "$work/build.log" && exit 1; }
    patchelf --set-interpreter "$cache/musl/usr/lib/x86_64-linux-musl/libc.so" "$prefix/bin/python3.11"
}

check() {
    "$cache/python/bin/python3.11" -m venv --without-pip "$work/venv"
    install_wheels "$work/venv/lib/python3.11/site-packages" --python-platform x86_64-unknown-linux-musl
    musl-gcc -shared -fPIC -g -O1 tests/platforms/faults.c -o "$work/libfaults.so"
    env --chdir="$work/checks" NATIVECRASH_PLATFORM=musl NATIVECRASH_LIBRARY="$work/libfaults.so" \
        "$work/venv/bin/python" -m pytest tests/platforms/test_linux.py "$@"
}
