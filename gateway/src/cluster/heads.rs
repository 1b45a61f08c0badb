//! Signed audit heads in ConfigMaps.
