//! podspy's vocabulary: keys, capture settings, records and reason codes
