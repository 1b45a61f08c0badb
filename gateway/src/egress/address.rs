//! Which addresses the proxy may dial.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

use ipnet::IpNet;

use crate::config::Egress;

static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = [
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        // Azure's platform address.
        "168.63.129.16/32",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "224.0.0.0/3",
        // All of IPv6 outside 2000::/3.
        "::/3",
        "4000::/2",
        "8000::/1",
        // Teredo and 6to4 lead to any IPv4 address.
        "2001::/32",
        "2002::/16",
    ];
    ranges.map(|range| range.parse().expect("a valid range")).into()
});

pub fn may_dial(address: IpAddr, config: &Egress) -> bool {
    let address = final_destination(address);
    let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
    is_in(&config.private_addresses) || !(is_in(&NOT_PUBLIC) || is_in(&config.cluster_ranges))
}

/// The IPv4 address behind an IPv4-mapped or NAT64 address.
fn final_destination(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(addresses: &'static str, config: &Egress) -> Vec<&'static str> {
        addresses.split_whitespace().filter(|address| may_dial(address.parse().unwrap(), config)).collect()
    }

    #[test]
    fn private_loopback_and_link_local_addresses_are_refused_in_every_form() {
        let private =
            "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 127.255.0.9 168.63.129.16 169.254.169.254 172.31.255.255
            192.0.0.192 192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:10.0.0.1 fe80::1
            fd00:ec2::254 fec0::1 ff02::1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001:0:1::1";
        assert_eq!(allowed(private, &Egress::default()), [""; 0]);
    }

    #[test]
    fn public_addresses_are_allowed() {
        let public =
            "203.0.113.10 172.15.255.255 172.32.0.0 100.128.0.0 2001:db8::1 ::ffff:203.0.113.10 64:ff9b::cb00:710a";
        assert_eq!(allowed(public, &Egress::default()).len(), 7);
    }

    #[test]
    fn the_operator_opens_private_ranges_and_closes_those_of_the_cluster() {
        let config = Egress {
            private_addresses: vec!["10.1.0.0/16".parse().unwrap(), "2001:db8::5/128".parse().unwrap()],
            cluster_ranges: vec!["2001:db8::/32".parse().unwrap()],
            ..Egress::default()
        };
        let addresses = "10.1.2.3 10.2.0.0 ::ffff:10.1.0.1 2001:db8::5 2001:db8::6";
        assert_eq!(allowed(addresses, &config), ["10.1.2.3", "::ffff:10.1.0.1", "2001:db8::5"]);
    }
}
