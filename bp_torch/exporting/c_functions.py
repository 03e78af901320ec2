"""The source code of the C helper functions. An exported file includes only those that its model calls."""

HELPER_FUNCTIONS = {
    "compute_net_input": """\
/* Compute v = W x + b, where W has one row per neuron. b may be a null pointer. */
static void compute_net_input(
    int input_count, int neuron_count, const float *W, const float *b, const float *x, float *v)
{
    for (int j = 0; j < neuron_count; j++, W += input_count) {
        float sum = b ? b[j] : 0.0f;
        for (int i = 0; i < input_count; i++) sum += W[i] * x[i];
        v[j] = sum;
    }
}""",
    "softmax": """\
static void softmax(int count, float *v)
{
    float max_value = v[0], sum = 0.0f;
    for (int j = 0; j < count; j++) max_value = fmaxf(max_value, v[j]);
    for (int j = 0; j < count; j++) {
        v[j] = expf(v[j] - max_value);
        sum += v[j];
    }
    for (int j = 0; j < count; j++) v[j] /= sum;
}""",
    "apply_lateral_inhibition": """\
/* Keep the winner_count largest values, and set the others to 0. In a tie, the lower index wins. */
static void apply_lateral_inhibition(int count, int winner_count, float *y)
{
    int last_winner = 0; /* the index of the smallest value that is kept */
    for (int j = 0; j < count; j++) {
        int rank = 0;
        for (int k = 0; k < count; k++) rank += y[k] > y[j] || (y[k] >= y[j] && k < j);
        if (rank == winner_count - 1) last_winner = j;
    }
    for (int j = 0; j < count; j++)
        if (y[j] < y[last_winner] || (y[j] <= y[last_winner] && j > last_winner)) y[j] = 0.0f;
}""",
    "encode_features": """\
/* Each encoded input is a ramp function of one feature, or a missing-value indicator for it. */
struct ramp {
    int feature_index;
    float low, high, center, gain, missing_value;
};

static void encode_features(int ramp_count, const struct ramp *ramp, const float *x, float *inputs)
{
    for (int k = 0; k < ramp_count; k++, ramp++) {
        float value = x[ramp->feature_index];
        float clamped = fminf(fmaxf(value, ramp->low), ramp->high);
        inputs[k] = isnan(value) ? ramp->missing_value : ramp->gain * (clamped - ramp->center);
    }
}""",
    "normalize_sample": """\
/* Min-max scale one sample to [0, 1]. Its range is extended to include 0. */
static void normalize_sample(int count, float *x)
{
    float low = 0.0f, high = 0.0f;
    for (int i = 0; i < count; i++) {
        low = fminf(low, x[i]);
        high = fmaxf(high, x[i]);
    }
    for (int i = 0; i < count; i++) x[i] = (x[i] - low) / (high > low ? high - low : 1.0f);
}""",
    "compute_code_similarity": """\
/* Return -|o - code|^2 / 2 for one class's code, omitting a term that is equal for all classes. */
static float compute_code_similarity(int bit_count, const float *code, const float *o)
{
    float sum = 0.0f;
    for (int k = 0; k < bit_count; k++) sum += code[k] * (o[k] - code[k] / 2.0f);
    return sum;
}""",
}
