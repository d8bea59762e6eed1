//! One profile model, and the formats that it is read from and written in
