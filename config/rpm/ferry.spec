# scripts/build-rpms gives this the version, and the files that meson has installed in %%{staged}.
Name: ferry
Version: %{ferry_version}
Release: 1
Summary: Transport for NCCL - node daemon and tools
License: Not yet chosen
Requires: libnccl-net-ferry = %{version}-%{release}
Requires(post,preun,postun): systemd
# ferryd loads it only for EFA and for peers that run 0.1.0. AWS's installer has its own.
Recommends: libfabric >= 1.17
Recommends: rdma-core

# Debian's script for this is broken.
%global __brp_compress %{nil}

%description
Ferry moves NCCL's traffic between nodes. One daemon on each node owns the
NICs and runs the data path, so that jobs need no RDMA libraries.

This package has ferryd and its systemd units, ferryctl and ferry-bench.

%package -n libnccl-net-ferry
Summary: Transport for NCCL - plugin

%description -n libnccl-net-ferry
This package has only Ferry's plugin for NCCL, which needs nothing but glibc.

%install
cp -a %{staged}/. %{buildroot}

%post
systemd-sysusers /usr/lib/sysusers.d/ferry.conf
[ "$1" != 1 ] || systemctl --quiet enable ferryd || :
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    if [ "$1" = 1 ]; then
        systemctl start ferryd
    else
        systemctl try-restart ferryd
    fi
fi || :

%preun
if [ "$1" = 0 ]; then
    systemctl --quiet disable ferryd
    [ ! -d /run/systemd/system ] || systemctl stop ferryd.socket ferryd-admin.socket ferryd
fi || :

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%post -n libnccl-net-ferry -p /sbin/ldconfig

%postun -n libnccl-net-ferry -p /sbin/ldconfig

%files
%dir /etc/ferry
%config(noreplace) /etc/ferry/ferryd.conf
%config(noreplace) /etc/cdi/ferry.yaml
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/ferry.conf
/usr/share/bash-completion/completions/*
/usr/share/ferry
%doc /usr/share/doc/ferry
%doc /usr/share/man/*/*

%files -n libnccl-net-ferry
/usr/lib64/ferry
/usr/lib64/*.so
