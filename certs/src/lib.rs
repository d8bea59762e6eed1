//! A self-renewing CA in one Secret, and serving certificates from it
